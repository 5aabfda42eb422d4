"""The gateway's own entry in a client's file."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config.document import Node
from tidegate.config.locations import GatewayPaths

ENTRY_NAME = "tidegate"
# Without -P, a module in the client's working folder would be imported in place of ours.
TIDEGATE_COMMAND = (sys.executable, "-P", "-m", "tidegate")

_FORWARDED_PREFIX = "TIDEGATE_VALUE_OF_"
_GATEWAY_COMMAND = re.compile(
    r"(?:^|[\s/\\\"'])tidegate(?:\.exe|[@=:\[]\S*)?[\"']?\s+(?:-\S+\s+)*(?:stdio|serve|demo)\b"
)
_LOOPBACK_URL = re.compile(r"https?://(?:localhost|127\.[\d.]+|\[::1\]|0\.0\.0\.0):(\d+)")


def build_entry(client: ClientApp, gateway_paths: GatewayPaths, variables: Collection[str]) -> dict[str, Any]:
    """It holds no key: the bridge reads the client's from the data folder."""
    program, *args = TIDEGATE_COMMAND
    args += ["stdio", "--client", client.name]
    args += ["--config", str(gateway_paths.config), "--data", str(gateway_paths.data)]
    entry: dict[str, Any] = {"command": program, "args": args}
    if client.name in ("claude-code", "vscode"):
        return {"type": "stdio"} | entry
    if client.name == "codex":
        # Each server's own timeout is the gateway's to keep.
        entry |= {"startup_timeout_sec": 60, "tool_timeout_sec": 3600}
    # These two keep from a server the variables that its entry does not name.
    if variables and client.name == "codex":
        entry["env_vars"] = sorted(variables)
    if variables and client.name == "gemini":
        entry["env"] = {_FORWARDED_PREFIX + name: f"${name}" for name in sorted(variables)}
    return entry


def forwarded_variables(environ: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Those of the config's variables for which the client gave a value."""
    values = {name: environ.get(name) or environ.get(_FORWARDED_PREFIX + name, "") for name in names}
    return {name: value for name, value in values.items() if value not in ("", f"${name}")}


def is_up_to_date(entry: Node, expected: Mapping[str, Any]) -> bool:
    """What its user has added to it does not count."""
    actual = entry.to_python()
    return (
        isinstance(actual, dict)
        and all(actual.get(key) == expected[key] for key in ("command", "args"))
        and all(name in (actual.get(key) or ()) for key in ("env", "env_vars") for name in expected.get(key, ()))
    )


def parse_home(entry: Node) -> GatewayPaths | None:
    """The gateway that an entry of ours leads to."""
    match entry.to_python():
        case {"args": [*_, "--client", _, "--config", str(config), "--data", str(data)]}:
            return GatewayPaths(Path(config), Path(data))
    return None


def points_to_gateway(entry: Node, ports: Collection[int]) -> bool:
    """Under whatever name, and by a command or by its address on this machine."""
    words = " ".join(_string_values(entry))
    address = _LOOPBACK_URL.search(words)
    is_at_address = address and (address[1] in map(str, ports) or "Bearer tg_" in words)
    return bool(entry.name == ENTRY_NAME or is_at_address or _GATEWAY_COMMAND.search(words))


def _string_values(node: Node) -> Iterator[str]:
    if node.kind == "string":
        yield node.raw_text
    for child in sorted(node.children(), key=lambda one: one.name not in ("command", "path")):
        if child.name not in ("env", "description"):
            yield from _string_values(child)
