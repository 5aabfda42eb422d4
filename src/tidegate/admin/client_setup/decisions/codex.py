"""Codex's decisions, which are in each server's entry: an approval mode for the server, and one for each tool.

Codex has no patterns. In its default mode, `auto`, it asks or not by a tool's annotations.
"""

from typing import Any

from tidegate.admin.client_setup.decisions.survey import (
    Action,
    Blanket,
    Rule,
    Source,
    Survey,
    find,
    place_of,
    text_of,
)
from tidegate.admin.client_setup.records import Addition
from tidegate.config.dialects.switches import members

_SERVER_MODE, _TOOL_MODE = "default_tools_approval_mode", "approval_mode"
_ACTIONS: dict[str, Action] = {"auto": "pass", "prompt": "ask", "writes": "ask_unless_read_only", "approve": "approve"}


def read_rules(survey: Survey) -> None:
    _keep_those_named_elsewhere(survey)
    offered = survey.offered
    own = [source for source in offered if source.is_own]
    approved = [source for source in own if _mode(source) == "approve"]
    survey.blanket = Blanket(_SERVER_MODE, "approve", approved)
    modes = {_mode(source) for source in (offered if approved else own)}
    shared = modes.pop() if len(modes) == 1 else "auto"
    survey.waiver = survey.in_entry((_SERVER_MODE,), "approve")
    if survey.only_gateway_asks:  # The gateway then holds the calls of a server that was set to ask.
        shared = "approve"
    for source in own:
        if (mode := _mode(source)) != "auto":
            additions = survey.in_entry((_SERVER_MODE,), mode) if mode == shared else None
            rule = Rule(source, "*", _action(mode), str(source.path), additions, source.project)
            rule.is_for_all = mode == shared
            survey.rules.append(rule)
    for source in survey.sources_in(None):
        _read_tools(survey, source)
    # Codex leaves out a server that takes over a second to start, as a stopped gateway does. With 0, it waits.
    survey.settings += [Addition(str(path), ("mcp_optional_startup_grace_ms",), 0) for path in survey.entry_files]
    if any(source.settings.get("required") is True for source in own):
        survey.settings += survey.in_entry(("required",), True)
    if offered and all(source.settings.get("supports_parallel_tool_calls") is True for source in offered):
        survey.settings += survey.in_entry(("supports_parallel_tool_calls",), True)


def _mode(source: Source) -> str:
    return str(source.settings.get(_SERVER_MODE) or "auto")


def _action(mode: Any) -> Action:
    """A mode of a later version is taken for the strictest."""
    return _ACTIONS.get(str(mode), "ask")


def _read_tools(survey: Survey, source: Source) -> None:
    tools, can_name = source.settings.get("tools"), survey.has_own_names(source, "tools")
    for tool, settings in tools.items() if isinstance(tools, dict) else ():
        if not isinstance(settings, dict):
            continue
        keys = "tools", source.public_names(tool)[0]
        if mode := settings.get(_TOOL_MODE):
            additions = survey.in_entry((*keys, _TOOL_MODE), mode) if can_name else None
            survey.rules.append(Rule(source, tool, _action(mode), str(source.path), additions, source.project))
        if can_name and "output_token_limit" in settings:
            survey.settings += survey.in_entry((*keys, "output_token_limit"), settings["output_token_limit"])


def _keep_those_named_elsewhere(survey: Survey) -> None:
    """Keep each server that a hook names, or whose entry a profile adjusts.

    Codex runs no changed hook until it is trusted again, and refuses a config in which an entry has no address.
    """
    user_file = survey.client.user_file()
    profiles = sorted(user_file.parent.glob("*.config.toml"))
    for editor, folder in survey.read([user_file, *profiles], ".codex/config.toml"):
        hooks = find(editor, "hooks")
        for source in survey.sources_in(folder):
            entry = find(editor, "mcp_servers", source.name)
            if (
                entry
                and editor.path in profiles
                and not {"command", "url"} & {member.name for member in members(entry)}
            ):
                survey.keep(source, place_of(entry), folder)
            if hooks and _is_named(source, str(hooks.to_python())):
                survey.keep(source, place_of(hooks), folder)
    for folder in None, *survey.folders:
        hooks_file = folder / ".codex/hooks.json" if folder else user_file.with_name("hooks.json")
        text = text_of(hooks_file)
        for source in survey.sources_in(folder):
            if _is_named(source, text):
                survey.keep(source, str(hooks_file), folder)


def _is_named(source: Source, text: str) -> bool:
    return any(f"mcp__{name}__" in text for name in (source.safe_name, source.safe_name.replace("-", "_")))
