"""The list in a server's entry of the tools that run unasked, which Cline, Roo Code, Kiro and Windsurf have."""

from tidegate.admin.client_setup.decisions.survey import Blanket, Rule, Survey

KEYS = "alwaysAllow", "autoApprove"


def read_rules(survey: Survey) -> None:
    offered = survey.offered
    if survey.client.name == "kiro":
        survey.waiver = survey.in_entry(("autoApprove",), "*", is_item=True)
    for key in KEYS:
        lists = {one: tools for one in offered if isinstance(tools := one.settings.get(key), list)}
        whole = [source for source, tools in lists.items() if "*" in tools]
        if whole:
            survey.blanket = Blanket(key, "*", whole, is_item=True)
        for source, tools in lists.items():
            for tool in map(str, tools):
                rule = Rule(source, tool, "allow", str(source.path), None, source.project)
                rule.is_for_all = tool == "*" and whole == offered
                # No pattern stands for one server's tools, so those that are known are listed.
                own_names = source.known_tools if tool == "*" else [tool]
                names = ["*"] if rule.is_for_all else [name for one in own_names for name in source.public_names(one)]
                if names and (rule.is_for_all or survey.has_own_names(source, key)):
                    rule.additions = [one for name in names for one in survey.in_entry((key,), name, is_item=True)]
                survey.rules.append(rule)
