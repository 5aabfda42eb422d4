"""Works out, in an app's bridge, how the person at that app can be asked about a held call."""

import os
from contextlib import suppress

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.client_files import read_client_file
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.core.errors import UserError
from tidegate.core.platform.descriptors import terminal_rows
from tidegate.core.platform.desktop import has_desktop
from tidegate.core.wire.window import WindowApp

_MAX_MARGIN_SECONDS = 30.0
_MARGIN_RATIO = 0.2
_CLAUDE_CODE_FORM_HOSTS = "cli", "sdk-cli", "sdk-ts", "sdk-py"
"""Its terminal shows a form, and the others decline it. A host that embeds it may leave a form unseen for ever."""


def describe_app(client: ClientApp, *, is_attended: bool) -> WindowApp:
    """Describe the app that started this process. Its name is that of its key, and not what it says of itself."""
    if not is_attended:
        return WindowApp(client.title)
    is_claude_code = client.name == "claude-code"
    is_embedded = is_claude_code and os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") not in _CLAUDE_CODE_FORM_HOSTS
    timeout = _call_timeout(client)
    return WindowApp(
        client.title,
        shows_forms=client.shows_forms and not is_embedded,
        folds_forms=is_claude_code,
        terminal_rows=terminal_rows(),
        # Codex gives a server hardly any of its own variables.
        has_desktop=has_desktop(os.environ, is_complete=client.name != "codex"),
        hold_wait=timeout - min(timeout * _MARGIN_RATIO, _MAX_MARGIN_SECONDS),
    )


def _call_timeout(client: ClientApp) -> float:
    """Return the seconds after which the app gives up on a call, going by the gateway's entry in its file."""
    given = []
    # Claude Code's file can have megabytes, and its limit is far above any wait.
    for path in client.user_files() if client.name != "claude-code" else ():
        with suppress(UserError, OSError):
            entries = file.entries if (file := read_client_file(client, path)) else []
            ours = (entry.node for entry in entries if gateway_entry.parse_paths(entry.node))
            given += [gateway_entry.call_timeout(client, node.to_json()) for node in ours]
    return min(filter(None, given), default=client.least_timeout or client.call_timeout)
