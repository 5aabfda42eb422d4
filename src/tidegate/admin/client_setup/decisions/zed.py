"""Zed's decisions: `agent.tool_permissions`, and the tools that each profile switches on or off. Both name one tool."""

from tidegate.admin.client_setup.decisions.survey import Action, Rule, Survey, find, place_of
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.config.dialects.switches import members

_PERMISSIONS = "agent", "tool_permissions", "tools"
_ACTIONS: dict[str, Action] = {"deny": "deny", "confirm": "ask"}


def read_rules(survey: Survey) -> None:
    for editor, _ in survey.read([survey.client.user_file()]):
        path = str(editor.path)
        for source in survey.sources_in(None):
            for node in members(find(editor, *_PERMISSIONS)):
                if (tool := node.name.removeprefix(f"mcp:{source.name}:")) != node.name and members(node):
                    keys, value = (*_PERMISSIONS, f"mcp:{ENTRY_NAME}:{source.public_names(tool)[0]}"), node.to_json()
                    action = _ACTIONS.get(str(value.get("default")), "allow")
                    survey.rules.append(Rule(source, tool, action, place_of(node), [Addition(path, keys, value)]))
            for profile in members(find(editor, "agent", "profiles")):
                servers = "agent", "profiles", profile.name, "context_servers"
                for node in members(find(editor, *servers, source.name, "tools")):
                    is_on = node.raw_text == "true"
                    added = Addition(path, (*servers, ENTRY_NAME, "tools", source.public_names(node.name)[0]), is_on)
                    action = "allow" if is_on else "deny"
                    rule = Rule(source, node.name, action, place_of(node), [added])
                    rule.is_conditional, rule.is_exception = True, is_on
                    survey.rules.append(rule)
