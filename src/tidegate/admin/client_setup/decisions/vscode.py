"""VS Code's one decision that is in a settings file: the tools about which it must always ask.

A key is `SERVER/TOOL`, or a bare name, which stands for that tool of any server or of VS Code itself.
"""

from tidegate.admin.client_setup.decisions.survey import Rule, Survey, find, place_of
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.config.dialects.switches import members

_SETTING = "chat.tools.eligibleForAutoApproval"


def read_rules(survey: Survey) -> None:
    for editor, _ in survey.read([survey.client.user_file().with_name("settings.json")]):
        for node in (one for one in members(find(editor, _SETTING)) if one.raw_text == "false"):
            server, _slash, tool = node.name.rpartition("/")
            for source in survey.sources_in(None):
                rule = Rule(source, tool, "ask", place_of(node), is_likely_unused=not server)
                if server.lower() == "-".join(source.name.lower().split()):
                    keys = ((_SETTING, f"{ENTRY_NAME}/{name}") for name in source.public_names(tool))
                    rule.additions = [Addition(str(editor.path), one, False) for one in keys] or None
                elif server:
                    continue
                survey.rules.append(rule)
