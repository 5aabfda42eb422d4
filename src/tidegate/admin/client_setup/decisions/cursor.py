"""Cursor's decisions that are in files: the editor's `mcpAllowlist`, and the `permissions` of its command line.

Both name a tool `SERVER:TOOL`, with `*` in either part. A deny beats an allow.
"""

from tidegate.admin.client_setup.decisions.survey import (
    Action,
    Rule,
    Survey,
    find,
    place_of,
    strings,
    translate_pattern,
)
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.config.editing import KeyPath

_LISTS: tuple[tuple[KeyPath, Action, str, str], ...] = (
    (("mcpAllowlist",), "allow", "", ""),
    (("permissions", "allow"), "allow", "Mcp(", ")"),
    (("permissions", "deny"), "deny", "Mcp(", ")"),
)
"""The keys and the action of each list, and the text before and after a tool's name in it."""


def read_rules(survey: Survey) -> None:
    home = survey.client.user_file().parent
    user_wide = home / "permissions.json", home / "cli-config.json"
    settings = list(survey.read(user_wide, *survey.client.project_rule_files))
    for keys, action, before, after in _LISTS:
        for editor, folder in settings:
            # Only into a list that is in use: a new one would replace what the user has allowed in the editor itself.
            if action == "allow" and not folder and strings(find(editor, *keys)):
                survey.waiver.append(Addition(str(editor.path), keys, f"{before}{ENTRY_NAME}:*{after}", True))
            for item in (one for one in strings(find(editor, *keys)) if one.raw_text.startswith(before)):
                server, _, tools = item.raw_text.removeprefix(before).removesuffix(after).partition(":")
                pattern = f"{server.strip().lower()}:{tools.strip()}"
                for source in survey.sources_in(folder):
                    old, new = f"{source.name.lower()}:", f"{ENTRY_NAME}:"
                    for tool, patterns, is_for_all in translate_pattern(source, pattern, old, new):
                        rule = Rule(source, tool, action, place_of(item), None, folder, is_for_all=is_for_all)
                        if patterns is not None:
                            rule.additions = [
                                Addition(str(editor.path), keys, before + one + after, True) for one in patterns
                            ]
                        survey.rules.append(rule)
