"""One server of a client's file. The clients' keys do not collide, so one reader takes them all."""

import re
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from tidegate.config import addresses, servers, units
from tidegate.config.auth.accounts import read_clients_oauth
from tidegate.config.clients.layout import Entry
from tidegate.config.document import Node
from tidegate.config.model import Command, Remote, ServerConfig, ToolConfig
from tidegate.config.sandbox import has_own_sandbox
from tidegate.config.variables import Bare, Variables

_URL_KEYS = ("httpUrl", "serverUrl", "url")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish")
_HELPERS = ("headersHelper", "http_headers_helper")


def is_disabled(entry: Entry) -> bool:
    disabled, enabled = entry.node.get("disabled"), entry.node.get("enabled")
    return bool(
        entry.switched_off
        or (disabled and entry.variables.flag(disabled))
        or (enabled and not entry.variables.flag(enabled))
    )


def reason_to_skip(entry: Entry) -> str | None:
    node = entry.node
    if node.name == "tidegate":
        return "it is this gateway"
    if is_disabled(entry):
        return "it is disabled"
    if not node.get("command", *_URL_KEYS) and node.get("settings", "source"):
        return "it is a Zed extension, which only Zed can start"
    return None


def read_client_server(entry: Entry, notes: list[str]) -> ServerConfig:
    node, variables = entry.node, entry.variables
    command, url = node.get("command"), node.get(*_URL_KEYS)
    addresses.check_transport(node, command, url)
    address = _remote(node, url, variables, notes) if url else _command(node, variables)
    if isinstance(address, Command):
        _refuse_if_confined(node, variables)
    if (helper := node.get(*_HELPERS)) and helper.spelling != "false":
        remark = "is never run. Put the headers under `headers`"
        notes.append(helper.note(f"{helper.label} of server {node.label} {remark}"))
    options = _timeouts(node, variables) | _tool_lists(node, variables)
    own = {key: read for key, read in servers.SERVER_OPTIONS.items() if key != "timeout"}
    options |= servers.read_options(node, own, variables)
    options["account"] = read_clients_oauth(node, address, variables)
    return servers.build_server(node, address, options, variables)


def _refuse_if_confined(entry: Node, variables: Variables) -> None:
    """An app keeps some commands away from this machine's files. They must not run free here."""
    place = entry.get("environment_id", "experimental_environment")
    if place and place.spelling != "local":
        raise place.error(
            f"Codex runs server {entry.label} in another environment, not on this machine",
            "Remove this key to run it here, or give its `url` in place of the command",
        )
    # VS Code's sandbox lists what is denied, and domains. Ours can enforce neither.
    enabled = entry.get("sandboxEnabled")
    if enabled and variables.public.flag(enabled) and not has_own_sandbox(entry, variables.public):
        raise enabled.error(
            f"server {entry.label} is not served, since `sandboxEnabled` asks for VS Code's "
            "sandbox, which only VS Code can apply",
            "Leave it to VS Code, or copy it to tidegate.yaml with a sandbox of Tidegate's own, "
            "like `sandbox: {read: [FOLDER], write: [FOLDER], network: false}`",
        )


def _command(entry: Node, variables: Variables) -> Command:
    launch, program = entry, entry.section("command")
    if program.kind == "mapping":  # Zed's older form
        launch, program = program, program.section("path")
    env = addresses.read_env_file(entry.get("envFile"), variables)
    env |= _forwarded_env(entry, variables)
    env |= addresses.read_env(launch.section("env").members(), variables)

    args: list[str] = []
    own = _left_for_the_program(launch, variables)
    for arg in launch.listed("args"):
        is_script = awaits_script([program.spelling, *args])
        args.append(variables.script(arg, env) if is_script else variables.argument(arg, own))
    return addresses.read_command(program, args, env, entry.get("cwd"), variables)


def _left_for_the_program(launch: Node, variables: Variables) -> set[str]:
    """As in `mcp-remote --header Authorization:${AUTH}`, with AUTH in the entry's `env`."""
    names = {
        one.name for one in launch.section("env").members() if f"${{{one.name}}}" != one.spelling
    }
    words = (one.spelling for one in (launch.section("command"), *launch.listed("args")))
    is_known_to = any(PurePath(word).name.partition("@")[0] == "mcp-remote" for word in words)
    return names if is_known_to else names - variables.environ.keys()


def awaits_script(words: list[str]) -> bool:
    return bool(re.fullmatch("-[a-z]*c", words[-1])) and any(
        PurePath(word).name in _SHELLS for word in words
    )


def _forwarded_env(entry: Node, variables: Variables) -> dict[str, str | None]:
    """Codex's `env_vars`, which passes on those of the named variables that are set."""
    names = (
        (item.section("name") if item.kind == "mapping" else item).scalar()
        for item in entry.listed("env_vars")
    )
    return {name: value for name in names if (value := variables.optional(name)) is not None}


def _remote(entry: Node, url: Node, variables: Variables, notes: list[str]) -> Remote:
    address = addresses.read_url(url, variables)
    written = [*entry.section("headers").members(), *entry.section("http_headers").members()]
    headers = list(addresses.read_headers(written, variables).items())
    for node in entry.section("env_http_headers").members():
        if value := variables.optional(_variable_named_by(node)):
            headers.append(addresses.header(node, node.name, value))
        else:
            notes.append(node.note(f"left out header {node.label}: {node.spelling} is not set"))
    if token := entry.get("bearer_token_env_var"):
        value = variables.required(token, _variable_named_by(token))
        headers.append(addresses.header(token, "Authorization", f"Bearer {value}"))
    elif token := entry.get("bearer_token"):
        headers.append(addresses.header(token, "Authorization", f"Bearer {variables.text(token)}"))
    last_of_each = {name.lower(): (name, value) for name, value in headers}
    return Remote(address, dict(last_of_each.values()))


def _variable_named_by(node: Node) -> str:
    # People paste the token itself here, so only what looks like a name may be shown.
    name = node.scalar()
    if not re.fullmatch("[A-Z_][A-Z0-9_]*|[A-Za-z_]{1,30}", name):
        raise node.error(
            f"{node.label} does not name an environment variable",
            "Give the variable's name, like API_TOKEN, and not its value",
        )
    return name


def _timeouts(entry: Node, variables: Variables) -> dict[str, Any]:
    public = variables.public
    found = {}
    launch = entry.section("command")
    timeout = entry.get("timeout") or (launch.get("timeout") if launch.kind == "mapping" else None)
    if timeout and not re.fullmatch("0|-1", text := public.text(timeout)):
        found["timeout"] = units.seconds(timeout, text)
        if not text.strip()[-1].isalpha() and _counts_milliseconds(entry, public, found["timeout"]):
            found["timeout"] /= 1000
    if node := entry.get("tool_timeout_sec"):
        found["timeout"] = servers.read_duration(node, public)
    if node := entry.get("startup_timeout_sec", "startup_timeout_ms"):
        scale = 1000 if node.name.endswith("_ms") else 1
        found["start_timeout"] = servers.read_duration(node, public) / scale
    return found


def _counts_milliseconds(entry: Node, variables: Variables, number: float) -> bool:
    """Clients disagree on the unit of a bare `timeout`, but nobody means under a second."""
    if variables.bare is Bare.EVERYWHERE:  # Gemini CLI
        return True
    counts_seconds = entry.get("autoApprove", "alwaysAllow")  # Cline and its forks
    return number > 3600 if counts_seconds else number >= 1000


def _tool_lists(entry: Node, variables: Variables) -> dict[str, Any]:
    section = entry.section("tools")
    allowed = entry.get("includeTools", "enabled_tools")
    tools = {}
    if section.kind == "list":  # Copilot's allow-list
        allowed = allowed or section
    else:
        tools = servers.read_tools(section, variables)
    for key in ("excludeTools", "disabledTools", "disabled_tools"):
        for name in map(Node.scalar, entry.listed(key)):
            tools[name] = replace(tools.get(name, ToolConfig()), hide=True)
    return {"tools": tools, "only_tools": allowed and servers.read_only_tools(allowed, variables)}
