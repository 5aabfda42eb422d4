"""Tells the keys that a user added for Tidegate to a client's file from the client's own keys of the same names.

A client may add any key at any time, and that must not stop its file from being read. But a mistyped restriction must
not be ignored either, so a key that looks like one of ours stays, and its reader reports the mistake.
"""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

from tidegate.config import narrow
from tidegate.config.dialects.layout import is_unwrapped
from tidegate.config.document import ConfigError, MissingValue, Node
from tidegate.config.model import SETTINGS
from tidegate.config.section import Keys
from tidegate.config.servers import SERVER_OPTIONS
from tidegate.config.tools import LABEL_KEYS, ToolConfig
from tidegate.config.variables import Variables

_ENTRY_KEYS = Keys(SERVER_OPTIONS.without("timeout") | LABEL_KEYS)
_TOOL_KEYS = Keys(ToolConfig.FIELD_KEYS | LABEL_KEYS)
_STRICT_KEYS = (*LABEL_KEYS, "alias", "hide", "only_tools", "may_ask", "rate", "total_rate", "sink")


def gateway_settings(root: Node) -> Node:
    """Return a file's root with only those of its keys that are the gateway's settings."""
    return replace(
        root, children=[node for node in root.members() if _is_setting(node) and not is_unwrapped(root)].copy
    )


def without_client_keys(entry: Node, variables: Variables, notes: list[str]) -> Node:
    """Return an entry without the client's keys that have the name of one of ours, but a value that is not ours."""
    members = []
    for member in _readable(entry, _ENTRY_KEYS, variables, notes):
        if member.name != "tools":
            members.append(member)
        elif member.kind == "mapping":
            tools = [_tool(tool, variables, notes) for tool in member.members()]
            members.append(replace(member, children=[tool for tool in tools if tool.members()].copy))
        elif member.kind == "list" and all(item.kind != "mapping" for item in member.items()):
            members.append(member)
    return replace(entry, children=members.copy)


def _is_setting(node: Node) -> bool:
    if node.name not in SETTINGS:
        return False
    if known := SETTINGS[node.name].schema().get("properties"):
        return any(get_close_matches(child.name, known, cutoff=0.75) for child in node.children())
    if node.name in ("database", "cache", "public_url"):
        return "://" in node.raw_text or "${" in node.raw_text
    if node.name == "profiles":
        return node.kind == "mapping" and all(child.kind == "list" for child in node.children())
    if node.name == "access" and node.kind != "list":
        return node.kind == "null" or any(child.name in ("allow", "deny") for child in node.children())
    return node.kind != "mapping"


def _tool(tool: Node, variables: Variables, notes: list[str]) -> Node:
    """Return a tool's settings with only our keys. A client's `false` or `enabled: false` hides the tool."""
    members = list(_readable(tool, _TOOL_KEYS, variables, notes)) if tool.kind == "mapping" else []
    is_narrow = any(member.name == "from" and member.kind == "string" for member in members)
    ours = {*_TOOL_KEYS, *(narrow.KEYS if is_narrow else ())}
    flags = {member.name: member.raw_text for member in members}
    if "false" in (tool.raw_text, flags.get("enabled")) or flags.get("disabled") == "true":
        members = [member for member in members if member.name != "hide"]
        members.append(Node(tool.path, tool.line, "hide", "boolean", "true"))
    return replace(tool, kind="mapping", children=[member for member in members if member.name in ours].copy)


def _readable(section: Node, keys: Keys, variables: Variables, notes: list[str]) -> Iterator[Node]:
    for member in section.members():
        try:
            if member.name in keys:
                keys.only(member.name).read(replace(section, children=[member].copy), variables)
        except ConfigError as error:
            has_structure = member.kind == "mapping" or any(item.kind == "mapping" for item in member.children())
            if isinstance(error, MissingValue) or (member.name in _STRICT_KEYS and not has_structure):
                raise
            notes.append(member.note(f"took {member.label} for the app's own key, as {error.cause}"))
        else:
            yield member
