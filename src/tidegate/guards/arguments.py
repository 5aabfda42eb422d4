"""Arguments must satisfy the server's own schema."""

from tidegate.catalog.narrow import widened
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.case import Case


def check_arguments(case: Case) -> Verdict:
    if not (tool := case.tool) or not tool.checker:
        return None
    arguments = case.call.params.get("arguments") or {}
    if tool.mirrors and None in arguments.values():
        # For an argument that is repeated in a header, the protocol takes null to mean absent.
        required = tool.definition["inputSchema"].get("required", ())
        unset = {path[0] for path in tool.mirrors.values() if len(path) == 1}.difference(required)
        arguments = {k: v for k, v in arguments.items() if v is not None or k not in unset}
    problem = tool.checker.problem(arguments)
    if not problem and tool.narrowing and tool.source and tool.source.checker:
        # What is wrong would show the arguments that the config fixes.
        is_refused = tool.source.checker.problem(widened(tool.narrowing, arguments))
        problem = is_refused and "The tool behind this one does not take these values."
    if not problem:
        return None
    advice = f"The call was not made. Correct its arguments and call again.\n{problem}"
    return Deny(Reason.INVALID_ARGUMENTS, advice)
