"""Arguments must satisfy the server's own schema."""

from tidegate.catalog.shelf import Item
from tidegate.core.call import Call
from tidegate.core.verdict import Deny, Reason, Verdict


def check_arguments(call: Call, tool: Item) -> Verdict:
    arguments = call.params.get("arguments") or {}
    if tool.mirrors and None in arguments.values():
        # For an argument that is repeated in a header, the protocol takes null to mean absent.
        required = tool.definition["inputSchema"].get("required", ())
        unset = {path[0] for path in tool.mirrors.values() if len(path) == 1}.difference(required)
        arguments = {k: v for k, v in arguments.items() if v is not None or k not in unset}
    problem = tool.checker and tool.checker.problem(arguments)
    if not problem:
        return None
    advice = f"The call was not made. Correct its arguments and call again.\n{problem}"
    return Deny(Reason.INVALID_ARGUMENTS, advice)
