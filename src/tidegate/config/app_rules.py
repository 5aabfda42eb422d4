"""The rules of a connected app that the gateway applies, as the data folder stores them.

`tidegate connect` writes one file for each app's key.
"""

import logging
from pathlib import Path
from typing import Literal

import msgspec

log = logging.getLogger(__name__)

Decision = Literal["deny", "ask", "ask_unless_read_only", "approve", "pass"]
"""`approve` lists a tool with the hints for which Codex does not ask. `pass` leaves the decision to the app."""
RESTRICTIONS: tuple[Decision, ...] = "deny", "ask", "ask_unless_read_only"
EVERY_SERVER = "*"


class ToolRule(msgspec.Struct, omit_defaults=True):
    """A decision about some tools of a server. The field names are a stored format."""

    server: str
    tool: str
    """A pattern with `*` and `?`, for the server's own names. With `EVERY_SERVER`, it is for the public names."""
    decision: Decision
    folder: str | None = None
    """The only project in which it holds."""
    applied_by_app: list[str] = []
    """Patterns for the public names under which the app applies the rule itself."""
    is_conditional: bool = False
    """Whether it holds only in some cases, such as for one agent. Such a rule overrides no other."""


class HiddenServer(msgspec.Struct, omit_defaults=True, frozen=True):
    """A server that an app is not offered, anywhere or in one project. The field names are a stored format."""

    server: str
    folder: str | None = None


class AppRules(msgspec.Struct, omit_defaults=True):
    """What the gateway applies for one app. The field names are a stored format."""

    tools: list[ToolRule] = []
    """The last rule that matches a tool decides."""
    hidden: list[HiddenServer] = []
    only_servers: list[str] | None = None
    titles_name_servers: bool = False
    """Whether each tool's `annotations.title` is `server_title`, for an app whose rules can match on that."""


def rules_folder(data: Path) -> Path:
    return data / "clients" / "rules"


def server_title(server: str) -> str:
    return f"tidegate/{server}"


def load_app_rules(data: Path) -> dict[str, AppRules]:
    """Read every app's rules, by the id of its key. An app whose file is damaged is offered nothing."""
    rules = {}
    for path in rules_folder(data).glob("*.json"):
        try:
            rules[path.stem] = msgspec.json.decode(path.read_bytes(), type=AppRules)
        except (OSError, msgspec.DecodeError):
            log.warning("%s cannot be read, so its app is offered no server. Run `tidegate init`.", path)
            rules[path.stem] = AppRules(only_servers=[])
    return rules
