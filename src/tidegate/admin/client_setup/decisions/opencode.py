"""opencode's decisions: `permission` and the older `tools`, for all agents or for one.

It names a tool `SERVER_TOOL`, its keys are patterns with `*` and `?`, and the last key that matches decides.
"""

from pathlib import Path

from tidegate.admin.client_setup.decisions.survey import (
    Action,
    Rule,
    Survey,
    find,
    place_of,
    translate_pattern,
)
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.config.dialects.switches import members
from tidegate.config.editing import Editor, KeyPath

_NEW = f"{ENTRY_NAME}_"
_ACTIONS: dict[str, Action] = {"deny": "deny", "False": "deny", "ask": "ask"}
_AGENT_FOLDERS = "agent", "agents", "mode", "modes"
_BUILT_IN = "external_directory", "doom_loop", "apply_patch", "plan_enter", "plan_exit"


def read_rules(survey: Survey) -> None:
    client, home = survey.client, survey.client.user_file().parent
    user_wide = [home / name for name in client.sibling_files]
    user_wide += [Path.home() / name for name in client.project_files if name.startswith(".opencode/")]
    configs = list(survey.read(user_wide, *client.project_files))
    for section in "tools", "permission":
        for editor, folder in configs:
            _read_section(survey, editor, folder, (section,))
            for group in "agent", "mode":
                for agent in members(find(editor, group)):
                    _read_section(survey, editor, folder, (group, agent.name, section))
    restricted = {rule.source for rule in survey.rules if rule.action != "allow"}
    for rule in survey.rules:
        rule.is_exception = rule.action == "allow" and rule.source in restricted
    for editor, folder in configs:
        listed = find(editor, "permissions")  # The form of the next major version.
        for source in survey.sources_in(folder):
            if listed and f"'{source.safe_name}_" in str(listed.to_python()):
                survey.keep(source, place_of(listed), folder)
    in_project = [f".opencode/{name}" for name in _AGENT_FOLDERS]
    survey.keep_those_of_agents(
        [home / name for name in _AGENT_FOLDERS], in_project, r"""[\s{{,"']{}[_*][\w*?-]*["']?:"""
    )


def _read_section(survey: Survey, editor: Editor, folder: Path | None, keys: KeyPath) -> None:
    latest: dict[str, Rule] = {}
    for node in members(find(editor, *keys)):
        if node.name in _BUILT_IN or (node.name.startswith(_NEW) and all(one.config for one in survey.sources)):
            continue
        value = node.to_json()
        action = _ACTIONS.get(str(value.get("*") if isinstance(value, dict) else value), "allow")
        for source in survey.sources_in(folder):
            for tool, patterns, is_for_all in translate_pattern(source, node.name, f"{source.safe_name}_", _NEW):
                rule = Rule(source, tool, action, place_of(node), None, folder, len(keys) > 1, is_for_all=is_for_all)
                if patterns is not None:
                    rule.additions = [
                        Addition(str(editor.path), (*keys, one), value, after=node.name) for one in patterns
                    ]
                for pattern in patterns or ():
                    # Two old keys can give one new key, which must say what the later one says.
                    if (earlier := latest.get(pattern)) and earlier.additions:
                        earlier.additions = [one for one in earlier.additions if one.keys[-1] != pattern]
                    latest[pattern] = rule
                survey.rules.append(rule)
