"""An entry under `servers`, and the settings that Tidegate adds to any client's entry."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

from tidegate.config import addresses, labels, narrow, presets, units
from tidegate.config.auth.accounts import read_account
from tidegate.config.auth.model import AccountConfig
from tidegate.config.document import Node
from tidegate.config.model import Command, Isolation, Rate, Remote, ServerConfig, ToolConfig
from tidegate.config.sandbox import read_sandbox
from tidegate.config.secrets import find_secrets, names_by_value
from tidegate.config.variables import Variables
from tidegate.core.wire.capabilities import ASKABLE

_Reader = Callable[[Node, Variables], Any]

TOOL_NAME = re.compile("[A-Za-z0-9_-]{1,64}")
"""What the API of every model takes."""
_RESERVED_PREFIX = "tidegate"


def read_duration(node: Node, variables: Variables) -> float:
    return units.seconds(node, variables.text(node))


def read_size(node: Node, variables: Variables) -> int:
    return units.size(node, variables.text(node))


def read_rate(node: Node, variables: Variables) -> Rate:
    return units.rate(node, variables.text(node))


def _read_isolation(node: Node, variables: Variables) -> str:
    mode = variables.text(node)
    if mode not in get_args(Isolation):
        raise node.error("`isolation` is not a known mode", "Use client, user or shared")
    return mode


def _read_may_ask(node: Node, variables: Variables) -> frozenset[str]:
    items = node.one_or_more()
    for item in items:
        if variables.text(item) not in ASKABLE:
            raise item.error(
                "`may_ask` names something that servers do not ask for",
                "List any of elicitation, sampling and roots, or write [] for none",
            )
    return frozenset(map(variables.text, items))


def _read_known_as(node: Node, variables: Variables) -> str:
    if (name := variables.text(node).strip().lower()) not in (*presets.NAMES, "none"):
        raise node.error("no labels ship under that name", f"Use none, {', '.join(presets.NAMES)}")
    return name


def read_only_tools(node: Node, variables: Variables) -> frozenset[str] | None:
    names = frozenset(map(Node.scalar, node.items()))
    return None if "*" in names else names


def _read_alias(node: Node, variables: Variables) -> str:
    alias = variables.text(node)
    if not TOOL_NAME.fullmatch(alias):
        raise node.error("this `alias` is a name that clients refuse", "Use 1 to 64 letters, digits, _ and -")
    if alias.startswith(f"{_RESERVED_PREFIX}__"):
        raise node.error(f"the alias `{alias}` has the reserved prefix", "Choose another")
    return alias


# Each key is the field of that name in the model.
_LIMITS: dict[str, _Reader] = {"rate": read_rate, "total_rate": read_rate, "max_output": read_size}
SERVER_OPTIONS: dict[str, _Reader] = {
    **_LIMITS,
    "prefix": lambda node, variables: variables.text(node),
    "isolation": _read_isolation,
    "timeout": read_duration,
    "max_timeout": read_duration,
    "start_timeout": read_duration,
    "idle_timeout": read_duration,
    "may_ask": _read_may_ask,
    "only_tools": read_only_tools,
    "known_as": _read_known_as,
    "sink": lambda node, variables: variables.flag(node),
    "pin": lambda node, variables: variables.flag(node),
}
_TOOL_OPTIONS: dict[str, _Reader] = {
    **_LIMITS,
    "alias": _read_alias,
    "description": lambda node, variables: node.scalar(),
    "hide": lambda node, variables: variables.flag(node),
}
_COMMAND_KEYS = ("command", "args", "env", "env_file", "cwd")
_REMOTE_KEYS = ("url", "headers")
_OTHER_KEYS = ("type", "tools", "owner", "identity", "auth", "sandbox")
SERVER_KEYS = (*_COMMAND_KEYS, *_REMOTE_KEYS, *_OTHER_KEYS, *labels.KEYS, *SERVER_OPTIONS)
TOOL_KEYS = (*_TOOL_OPTIONS, *labels.KEYS, *narrow.KEYS)


def read_server(entry: Node, variables: Variables) -> ServerConfig:
    """An entry of `tidegate.yaml`, where nothing is passed over."""
    entry.allow_only(SERVER_KEYS)
    for tool in entry.section("tools").members():
        tool.allow_only(TOOL_KEYS)
    address = read_address(entry, variables)
    options = read_options(entry, SERVER_OPTIONS, variables)
    options["tools"] = read_tools(entry.section("tools"), variables)
    options["account"] = read_account(entry, address, variables)
    if owner := entry.get("owner"):
        options["owner"] = variables.public.text(owner)
    if identity := entry.get("identity"):
        options["wants_identity"] = variables.public.flag(identity)
    return build_server(entry, address, options, variables)


def read_address(entry: Node, variables: Variables) -> Command | Remote:
    command, url = entry.get("command"), entry.get("url")
    addresses.check_transport(entry, command, url)
    if stray := entry.get(*(_REMOTE_KEYS if command else _COMMAND_KEYS)):
        raise stray.error(
            f"{stray.label} has no effect on a server with a `{'command' if command else 'url'}`",
            "Remove it: a command takes `env`, and a URL takes `headers`",
        )
    if command:
        args = map(variables.text, entry.get_list("args"))
        env = addresses.read_env_file(entry.get("env_file"), variables)
        env |= addresses.read_env(entry.section("env").mapping().values(), variables)
        return addresses.read_command(command, args, env, entry.get("cwd"), variables)
    return Remote(
        addresses.read_url(entry.section("url"), variables),
        addresses.read_headers(entry.section("headers").members(), variables),
    )


def read_options(section: Node, readers: Mapping[str, _Reader], variables: Variables) -> dict[str, Any]:
    public = variables.public
    return {key: read(node, public) for key, read in readers.items() if (node := section.get(key))}


def read_tools(section: Node, variables: Variables) -> dict[str, ToolConfig]:
    tools = {}
    for name, tool in section.mapping().items():
        narrowing = narrow.read_narrow_tool(tool, variables)
        if narrowing and section.section(narrowing.source).get("from") and narrowing.source != name:
            raise tool.section("from").error("`from` names a narrow tool", "Name the server's own")
        tools[name] = ToolConfig(
            **read_options(tool, _TOOL_OPTIONS, variables),
            narrowing=narrowing,
            labels=labels.read_labels(tool, variables.public),
        )
    return tools


def build_server(
    entry: Node, address: Command | Remote, options: Mapping[str, Any], variables: Variables
) -> ServerConfig:
    if not entry.name.strip():
        raise entry.error("a server has no name", "Give it one")
    # An empty `sandbox:` is the tightest one.
    node = next((one for one in entry.members() if one.name == "sandbox"), None)
    if node and (sandbox := read_sandbox(node, variables.public)):
        if isinstance(address, Remote):
            raise node.error("a server with a `url` cannot be put in a `sandbox`", "Remove it")
        address = replace(address, sandbox=sandbox)
    options = {**options, "labels": labels.read_labels(entry, variables.public)}
    account = options.get("account") or AccountConfig()
    account_secrets = filter(None, (account.client_secret, account.private_key))
    others = variables.looked_up | dict.fromkeys(account_secrets, "secret")
    options |= {"secrets": find_secrets(address, others), "given": names_by_value(address, others)}
    options["files"] = frozenset(variables.files)
    server = replace(ServerConfig(entry.name, address, entry.name), **options)
    server = replace(server, is_may_ask_given="may_ask" in options)
    if server.timeout <= server.max_timeout:
        return server
    if "max_timeout" not in options:
        return replace(server, max_timeout=server.timeout)
    if "timeout" not in options:
        return replace(server, timeout=server.max_timeout)
    raise entry.section("max_timeout").error("`max_timeout` is below `timeout`", "Raise it")


def check_name_conflicts(entry: Node, server: ServerConfig, earlier: Iterable[ServerConfig]) -> None:
    """No two servers, and no two tools, may claim one name at `/mcp`."""
    prefix = entry.get("prefix") or entry
    if server.prefix == _RESERVED_PREFIX:
        raise prefix.error(
            f"the prefix `{_RESERVED_PREFIX}` is reserved for the gateway's own tools",
            f"Give server {entry.label} another `prefix`",
        )
    owners: dict[str | None, str] = {}
    for other in earlier:
        if server.prefix and server.prefix == other.prefix:
            raise prefix.error(
                f"servers `{other.name}` and {entry.label} have the same prefix `{server.prefix}`",
                "Give one of them another `prefix`",
            )
        owners |= {tool.alias: f"`{name}` of `{other.name}`" for name, tool in other.tools.items()}
    for name, tool in server.tools.items():
        if tool.alias and tool.alias in owners:
            node = entry.section("tools").section(name).section("alias")
            raise node.error(f"the alias `{tool.alias}` already belongs to tool {owners[tool.alias]}", "Choose another")
        owners[tool.alias] = f"`{name}` of {entry.label}"
