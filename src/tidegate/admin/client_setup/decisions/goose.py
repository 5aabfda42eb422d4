"""Goose's decisions: the three lists of `permission.yaml`, which name a tool `SERVER__TOOL`."""

from tidegate.admin.client_setup.decisions.survey import Action, Rule, Survey, find, place_of, strings
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition

_LISTS: dict[str, Action] = {"always_allow": "allow", "ask_before": "ask", "never_allow": "deny"}


def read_rules(survey: Survey) -> None:
    for editor, _ in survey.read([survey.client.user_file().with_name("permission.yaml")]):
        for key, action in _LISTS.items():
            for item in strings(find(editor, "user", key)):
                server, _separator, tool = item.raw_text.partition("__")
                for source in survey.sources_in(None):
                    if tool and server.lower() in (source.name.lower(), source.safe_name.lower()):
                        name = f"{ENTRY_NAME}__{source.public_names(tool)[0]}"
                        added = Addition(str(editor.path), ("user", key), name, is_item=True)
                        survey.rules.append(Rule(source, tool, action, place_of(item), [added]))
