"""One entry of a client, as the settings of a server in tidegate.yaml."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tidegate.admin.client_setup.importer.inherited_env import inherited_variables
from tidegate.admin.client_setup.importer.placeholders import REQUIRED_VARIABLE, PlaceholderTranslator
from tidegate.config import presets
from tidegate.config.addresses import Command, Remote
from tidegate.config.dialects.entries import read_client_server, reason_to_skip
from tidegate.config.dialects.layout import ServerEntry
from tidegate.config.document import MissingValue, Node
from tidegate.config.formats import jsonc
from tidegate.config.labels import LABEL_KEYS
from tidegate.config.servers import SERVER_OPTIONS, ServerConfig, read_server
from tidegate.config.variables import Variables

ServerSettings = dict[str, Any]

# Stands for whichever project a client has open, which a shared gateway cannot know.
_ANY_PROJECT = Path("/the-project-that-is-open")
_VALID_NAME = re.compile("[^\ud800-\udfff]{0,80}")
_CLIENT_ONLY_FEATURES = {
    "headersHelper": "gets its headers from a helper command",
    "http_headers_helper": "gets its headers from a helper command",
    "authProviderType": "signs in with the client's own credentials",
    "sandboxEnabled": "runs in the client's sandbox",
}
_TIDEGATE_KEYS = (*(key for key in SERVER_OPTIONS if key != "timeout"), *LABEL_KEYS, "sandbox")


@dataclass(frozen=True)
class TranslatedEntry:
    settings: ServerSettings
    """With any literal secrets still in them."""
    preset: presets.Preset | None
    unset_variables: list[str]


def translate_entry(entry: ServerEntry, project: Path | None) -> TranslatedEntry:
    """Raises ConfigError for one that has to stay with its client."""
    node = entry.node
    if entry.section[0] == "projects" and os.path.isdir(entry.variables.folder):  # noqa: PTH112
        project = entry.variables.folder
    variables = PlaceholderTranslator(os.environ, project or _ANY_PROJECT, entry.variables.bare)
    if reason := reason_to_skip(entry):
        raise node.error(reason, "The gateway does not guard it")
    if not _VALID_NAME.fullmatch(node.name):
        raise node.error("its name is too long, or not valid text", "Rename it, and connect again")
    for key, reason in _CLIENT_ONLY_FEATURES.items():
        if (found := node.get(key)) and found.raw_text != "false":
            raise found.error(f"it {reason}", "Add it to tidegate.yaml by hand to have it guarded")
    server = read_client_server(replace(entry, variables=variables), [])
    settings = launch_settings(server.address, node.get("envFile"), variables)
    if settings.get("cwd") == str(_ANY_PROJECT) and not node.get("cwd"):
        del settings["cwd"]
    if _ANY_PROJECT.name in json.dumps(settings) or _has_relative_path_without_cwd(settings):
        raise node.error(
            "its paths depend on which project is open",
            "Make them absolute, or move it to the project's own file, and connect again",
        )
    if "env_file" not in settings and (inherited := inherited_variables(server.address)):
        settings["env"] = settings.get("env", {}) | inherited
    unset = _make_unset_variables_optional(settings)
    settings |= _server_options(server, node)
    return TranslatedEntry(settings, presets.detect_preset(_validate_settings(node, settings).address), unset)


def launch_settings(address: Command | Remote, env_file: Node | None, variables: Variables) -> ServerSettings:
    settings: ServerSettings
    if isinstance(address, Remote):
        settings = {"url": address.url, "headers": dict(address.headers)}
    else:
        settings = {
            "command": address.program,
            "args": list(address.args),
            "env": dict(address.env),
            "env_file": env_file and _format_path(variables.path(env_file), variables),
            "cwd": address.cwd and _format_path(address.cwd, variables),
        }
    return {key: value for key, value in settings.items() if value}


def _format_path(path: Path, variables: Variables) -> str:
    """A path that opens with a variable was taken for a relative one."""
    relative = str(path).removeprefix(f"{variables.folder}/")
    return relative if relative.startswith("${") else str(path)


def _has_relative_path_without_cwd(settings: ServerSettings) -> bool:
    words = settings.get("args", ())
    return "cwd" not in settings and any(word.split("/")[0] in (".", "..") for word in words)


def _make_unset_variables_optional(settings: ServerSettings) -> list[str]:
    """As clients do. Required, one unset variable would make the whole config invalid."""
    unset = []
    for values in (settings.get("env", {}), settings.get("headers", {})):
        for key, value in values.items():
            for name in set(REQUIRED_VARIABLE.findall(value or "")) - os.environ.keys():
                unset.append(name)
                values[key] = REQUIRED_VARIABLE.sub(
                    lambda found: found[0] if found[1] in os.environ else f"${{{found[1]}:-}}", value
                )
    return sorted(set(unset))


def _server_options(server: ServerConfig, node: Node) -> ServerSettings:
    options = {member.name: member.to_python() for member in node.members() if member.name in _TIDEGATE_KEYS}
    for key in ("timeout", "start_timeout"):
        if (seconds := getattr(server, key)) != getattr(ServerConfig, key):
            options[key] = f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"
    if (account := server.account) and (account.client_id or account.scopes):
        auth = {"client_id": account.client_id, "client_secret": account.client_secret}
        given = auth | {"scopes": list(account.scopes or ())}
        options["auth"] = {"type": "oauth"} | {key: value for key, value in given.items() if value}
    if server.only_tools is not None:
        options["only_tools"] = sorted(server.only_tools)
    section = node.section("tools")
    tools = section.to_python() if section.kind == "mapping" else {}
    for name in (name for name, tool in server.tools.items() if tool.hide):
        tools[name] = (tools.get(name) or {}) | {"hide": True}
    return options | ({"tools": tools} if tools else {})


def _validate_settings(node: Node, settings: ServerSettings) -> ServerConfig:
    """As the gateway will read it. It is put on its own line, for the sake of any error."""
    text = "\n" * (node.line - 1) + json.dumps({node.name: settings})
    try:
        return read_server(jsonc.parse(node.path, text).section(node.name), Variables(os.environ, node.path.parent))
    except MissingValue as error:
        raise node.error(error.cause, "Provide it, and connect again") from None
