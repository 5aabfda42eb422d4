"""Decides how each of an app's rules is to hold: in the app, in the gateway, or by leaving its server with the app."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tidegate.admin.client_setup.decisions import (
    auto_approval,
    claude_code,
    codex,
    cursor,
    gemini,
    goose,
    opencode,
    vscode,
    zed,
)
from tidegate.admin.client_setup.decisions.survey import Rule, Source, Survey
from tidegate.admin.client_setup.records import Addition
from tidegate.config.app_rules import EVERY_SERVER, RESTRICTIONS, AppRules, HiddenServer, ToolRule
from tidegate.core.errors import UserError
from tidegate.core.text import printable

READERS: dict[str, Callable[[Survey], None]] = {
    "claude-code": claude_code.read_rules,
    "codex": codex.read_rules,
    "cursor": cursor.read_rules,
    "devin": claude_code.read_devin_rules,
    "gemini": gemini.read_rules,
    "goose": goose.read_rules,
    "opencode": opencode.read_rules,
    "vscode": vscode.read_rules,
    "zed": zed.read_rules,
}
"""An app that is not here has, at most, a list of approved tools in each entry."""

_DENY_LISTS, _ALLOW_LISTS = ("disabled_tools", "excludeTools", "disabledTools"), ("enabled_tools", "includeTools")
_OTHER_SETTINGS = "default_tools_approval_mode", "tools", "required", "supports_parallel_tool_calls", "trust"
ENTRY_SETTINGS = *_OTHER_SETTINGS, *auto_approval.KEYS, *_DENY_LISTS, *_ALLOW_LISTS
"""The keys of a server's entry that hold decisions."""


class SearchRefused(UserError):
    """A rule of the app's could not hold if its tools were behind a search."""


@dataclass
class Carried:
    """How an app's rules will hold."""

    additions: list[Addition] = field(default_factory=list)
    restricting: list[Addition] = field(default_factory=list)
    """Those of the additions that must be there, because the gateway counts on them."""
    in_gateway: AppRules = field(default_factory=AppRules)
    stuck: dict[Source, str] = field(default_factory=dict)
    """The app's own servers that a rule can bind only under their own names, each with the place of that rule."""
    notes: list[str] = field(default_factory=list)


def carry(survey: Survey, can_add: Callable[[Addition], bool], *, uses_search: bool, may_refuse: bool) -> Carried:
    """Read an app's rules, and place each. `can_add` says whether an addition is there already, or can be made.

    With `may_refuse`, it raises `SearchRefused` for a rule that cannot hold behind a search.
    """
    READERS.get(survey.client.name, auto_approval.read_rules)(survey)
    _read_gateway_entry(survey)
    if survey.only_gateway_asks:
        survey.settings += survey.waiver
    carried, tools = Carried(list(filter(can_add, survey.settings))), list[ToolRule]()
    remarks: dict[str, list[str]] = defaultdict(list)
    for rule in survey.rules:
        source, folder = rule.source, str(rule.folder) if rule.folder else None
        is_allow = rule.action in ("allow", "approve")
        if (is_allow and source.config and not source.is_own) or source not in survey.sources_in(rule.folder):
            continue
        if uses_search and may_refuse:
            _check_search(survey, rule)
        can_match = rule.additions is not None and (rule.is_for_all or not uses_search)
        is_in_app = can_match and all(map(can_add, rule.additions or ()))
        if is_in_app:
            carried.additions += rule.additions or ()
            carried.restricting += () if is_allow else rule.additions or ()
        elif rule.is_exception and not uses_search if is_allow else rule.is_conditional:
            if source.is_own:
                carried.stuck.setdefault(source, rule.place)
            elif source.config:
                survey.hidden.append(HiddenServer(source.server, folder))
        if remark := _remark(survey, rule, is_in_app, uses_search):
            remarks[remark] += [source.name] * (source.name not in remarks[remark])
        if rule.action != "hook" and not (is_allow and rule.is_conditional):
            names = ["*"] if rule.is_for_all else source.public_names(rule.tool)
            decision = "pass" if rule.action == "allow" else rule.action
            tools.append(ToolRule(source.server, rule.tool, decision, folder, names * is_in_app, rule.is_conditional))
    carried.notes = [remark.replace("{}", ", ".join(names), 1) for remark, names in remarks.items()]
    carried.in_gateway = AppRules(
        tools if any(rule.decision != "pass" and rule.applied_by_app != ["*"] for rule in tools) else [],
        sorted(set(survey.hidden), key=repr),
        sorted({source.server for source in survey.offered}) if survey.offers_no_others else None,
        survey.titles_name_servers,
    )
    return carried


def hold_newcomers(survey: Survey) -> list[ToolRule]:
    """Return the rules for an entry that allows all its tools, so that a server added later is not allowed too."""
    allowed = survey.blanket.sources if survey.blanket else []
    return [ToolRule(EVERY_SERVER, "*", "ask"), *(ToolRule(source.server, "*", "pass") for source in allowed)]


def _read_gateway_entry(survey: Survey) -> None:
    """Read the lists of tools that the user has put on the gateway's own entry."""
    for source in (source for source in survey.sources if source.config is None):
        for key in (key for key in (*_DENY_LISTS, *_ALLOW_LISTS) if isinstance(source.settings.get(key), list)):
            if key in _ALLOW_LISTS:
                survey.keep(source, f"{source.path} (`{key}`)")
            else:
                survey.rules += [Rule(source, str(tool), "deny", str(source.path)) for tool in source.settings[key]]


def _check_search(survey: Survey, rule: Rule) -> None:
    title = survey.client.title
    if rule.is_for_all and rule.action == "deny" and not rule.is_conditional:
        problem = f"{title} would deny `call_tools` itself, by the rule at {rule.place}"
    elif rule.is_conditional and not rule.is_for_all and (rule.action != "allow" or rule.is_exception):
        problem = f"only {title} can apply the rule at {rule.place}, and it cannot see which tool `call_tools` calls"
    else:
        return
    remedy = f"Remove that rule, or run `tidegate connect {survey.client.name} --no-search`"
    raise SearchRefused(printable(f"The tools cannot go behind a search: {problem}. {remedy}."))


def _remark(survey: Survey, rule: Rule, is_in_app: bool, uses_search: bool) -> str | None:
    """Word what the user should know of a rule's fate. `{}` stands for its servers."""
    title = survey.client.title
    if rule.action == "hook":
        remark = f"The hook for {{}} at {rule.place} will see new names. Check it if its script reads a tool's name."
        return remark if is_in_app and rule.additions else None
    if is_in_app or rule.source.config is None or rule.action == "pass" or rule.is_likely_unused:
        return None
    if rule.action in RESTRICTIONS:
        outcome = "hides what is denied" if rule.action == "deny" else "holds those calls for your approval"
        return f"{title} cannot apply the rule for {{}} at {rule.place} any more, so the gateway {outcome}."
    if rule.action == "allow" or uses_search:
        return f"What is allowed for {{}} at {rule.place} cannot be carried over, so {title} will ask about it."
    return None
