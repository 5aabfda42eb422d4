"""Builds and recognises the gateway's own entry in a client's file."""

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


def build_entry(client: ClientApp, paths: GatewayPaths, variables: Collection[str]) -> dict[str, Any]:
    """Return the entry that launches the bridge. It holds no key, since the bridge reads that from the data folder."""
    program, *args = TIDEGATE_COMMAND
    args += ["stdio", "--client", client.name]
    args += ["--config", str(paths.config), "--data", str(paths.data)]
    entry: dict[str, Any] = {"command": program, "args": args}
    if client.name == "opencode":
        return {"type": "local", "command": [program, *args], "timeout": 3_600_000}
    if client.name == "goose":
        return {"enabled": True, "type": "stdio", "name": ENTRY_NAME, "cmd": program, "args": args, "timeout": 3600}
    if client.name == "copilot":
        return {"type": "local"} | entry | {"tools": ["*"], "timeout": 3_600_000}
    if client.name in ("cline", "roo"):
        return entry | {"timeout": 3600}
    if client.name in ("claude-code", "vscode"):
        return {"type": "stdio"} | entry
    if client.name == "codex":
        # Raise Codex's timeouts, since the gateway enforces each server's own.
        entry |= {"startup_timeout_sec": 60, "tool_timeout_sec": 3600}
    # Codex and Gemini withhold environment variables from a server unless its entry names them.
    if variables and client.name == "codex":
        entry["env_vars"] = sorted(variables)
    if variables and client.name == "gemini":
        entry["env"] = {_FORWARDED_PREFIX + name: f"${name}" for name in sorted(variables)}
    return entry


def command_line(entry: Any) -> list[Any]:
    """Return the program and the arguments of an entry of any client, given as plain values."""
    match entry:
        case {"command": list(words)}:
            return words
        case {"command": program, "args": list(args)} | {"cmd": program, "args": list(args)}:
            return [program, *args]
    return []


def forwarded_variables(environ: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Return the named variables to which the client gave a value, directly or through the entry's `env`."""
    values = {name: environ.get(name) or environ.get(_FORWARDED_PREFIX + name, "") for name in names}
    return {name: value for name, value in values.items() if value not in ("", f"${name}")}


def is_up_to_date(entry: Node, expected: Mapping[str, Any]) -> bool:
    """Whether an entry has the expected command and variables. Anything that the user has added is ignored."""
    actual = entry.to_python()
    return (
        isinstance(actual, dict)
        and command_line(actual) == command_line(expected)
        and all(name in (actual.get(key) or ()) for key in ("env", "env_vars") for name in expected.get(key, ()))
    )


def parse_paths(entry: Node) -> GatewayPaths | None:
    """Return the config and data folder of an entry that `build_entry` made, or None for any other entry."""
    match command_line(entry.to_python()):
        case [*_, "--client", _, "--config", str(config), "--data", str(data)]:
            return GatewayPaths(Path(config), Path(data))
    return None


def points_to_gateway(entry: Node, ports: Collection[int]) -> bool:
    """Whether an entry leads to a Tidegate gateway, going by its name, its command or its loopback URL."""
    words = " ".join(_string_values(entry))
    address = _LOOPBACK_URL.search(words)
    is_at_address = address and (address[1] in map(str, ports) or "Bearer tg_" in words)
    return bool(entry.name == ENTRY_NAME or is_at_address or _GATEWAY_COMMAND.search(words))


def _string_values(node: Node) -> Iterator[str]:
    """Yield an entry's strings with the program first, so that joined they read like a command line."""
    if node.kind == "string":
        yield node.raw_text
    for child in sorted(node.children(), key=lambda member: member.name not in ("command", "cmd", "path")):
        if child.name not in ("env", "envs", "environment", "description"):
            yield from _string_values(child)
