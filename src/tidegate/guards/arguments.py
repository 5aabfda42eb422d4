"""Arguments must satisfy the server's own schema."""

from tidegate.catalog.shelf import Item
from tidegate.core.call import Call
from tidegate.core.verdict import Deny, Reason, Verdict


def check_arguments(call: Call, tool: Item) -> Verdict:
    problem = tool.checker and tool.checker.problem(call.params.get("arguments") or {})
    if not problem:
        return None
    advice = f"The call was not made. Correct its arguments and call again.\n{problem}"
    return Deny(Reason.INVALID_ARGUMENTS, advice)
