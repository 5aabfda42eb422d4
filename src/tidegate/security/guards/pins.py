"""A tool or prompt whose definition has changed waits until a person accepts that."""

from tidegate.core.verdict import Hold, Reason, Verdict
from tidegate.security.guards.context import GuardContext


def check_pin(ctx: GuardContext) -> Verdict:
    if not (ctx.entry and ctx.entry.pin.has_changed):
        return None
    advice = (
        f"The call was not made: the server has changed this {ctx.subject.kind} since it was "
        "pinned. Tell the user, who can review the change with `tidegate pins`."
    )
    return Hold(Reason.DEFINITION_CHANGED, advice)
