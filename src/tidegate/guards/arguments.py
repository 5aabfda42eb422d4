"""Arguments get their server's own names, lose a model's slips, and must then fit the schema.

This changes the call, so it must come before every guard that reads arguments.
"""

from tidegate.catalog.arguments import ArgumentChecker
from tidegate.catalog.narrow import widened
from tidegate.catalog.renaming import GivenTwice
from tidegate.catalog.shelf import Item
from tidegate.config.conditions import Condition
from tidegate.core.call import Call
from tidegate.core.text import printable, shortened
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards import spellings
from tidegate.guards.case import Case
from tidegate.wire import routing
from tidegate.wire.codec import Object

_MOST_PASSES = 4


def check_arguments(case: Case) -> Verdict:
    if not (tool := case.tool) or not (checker := tool.checker):
        return None
    sent = case.call.params.get("arguments") or {}
    conditions = () if case.policy.is_open else _conditions(case)
    try:
        arguments = tool.renaming.own_arguments(sent) if tool.renaming else sent
        is_valid = checker.is_valid(arguments)
        if is_valid is False or (is_valid is None and conditions):
            arguments = _corrected(tool, checker, arguments, conditions)
    except GivenTwice as fault:
        return _invalid(str(fault))
    if arguments is not sent:
        _replace_arguments(case.call, tool, arguments)
    if is_valid is False and (problem := checker.problem(arguments, needs_types=bool(conditions))):
        return _invalid(problem)
    source = tool.source and tool.source.checker
    if source and tool.narrowing and source.problem(widened(tool.narrowing, arguments)):
        # What is wrong would show the arguments that the config fixes.
        return _invalid("The tool behind this one does not take these values.")
    for condition in conditions:
        if key := spellings.past_condition(condition, checker, arguments):
            advice = f"The call was not made: an access rule could not be checked. {_respelt(key)}"
            return Deny(Reason.ACCESS_DENIED, advice)
    if (is_valid and not source) or not (paths := case.labels.destinations):
        return None
    key = spellings.past_destinations(paths, checker, arguments)
    return _invalid(_respelt(key)) if key else None


def _invalid(problem: str) -> Deny:
    advice = f"The call was not made. Correct its arguments and call again.\n{problem}"
    return Deny(Reason.INVALID_ARGUMENTS, advice)


def _conditions(case: Case) -> tuple[Condition, ...]:
    standing = case.policy.standing(case.call.caller.principal, case.subject)
    return tuple(rule.when for rule in standing.conditional if rule.when)


def _corrected(
    tool: Item, checker: ArgumentChecker, arguments: Object, conditions: tuple[Condition, ...]
) -> Object:
    checked = {name for one in conditions for name in spellings.names_in(one.source)}
    if not tool.renaming:
        return checker.corrected(arguments, checked)
    # JSON text may hold listed names, under which there may be more to correct.
    for _ in range(_MOST_PASSES):
        corrected = checker.corrected(arguments, checked)
        if (arguments := tool.renaming.own_arguments(corrected)) is corrected:
            break
    return arguments


def _replace_arguments(call: Call, tool: Item, arguments: Object) -> None:
    """The params that came are left as they are, for the client will send those again."""
    call.params = call.params | {"arguments": arguments}
    if tool.mirrors and call.headers is not None:  # A task's later rounds are made from this call.
        others = {name: text for name, text in call.headers.items() if name not in tool.mirrors}
        call.headers = others | routing.parameter_headers(tool.mirrors, arguments)


def _respelt(key: str) -> str:
    name = printable(shortened(key, 60))
    return f"`{name}` could be taken for another argument. Spell it as the tool's schema does."
