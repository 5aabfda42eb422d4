"""A marker stands for text that the caller never got, so to write it back would destroy that."""

from tidegate.core.labels import Effect
from tidegate.core.markers import has_marker
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.core.wire.codec import encode
from tidegate.security.guards.context import GuardContext


def check_markers(ctx: GuardContext) -> Verdict:
    arguments = ctx.call.params.get("arguments")
    is_read = ctx.labels.effect is Effect.READ
    if is_read or not (ctx.tool and arguments and has_marker(encode(arguments))):
        return None
    advice = (
        "The call was not made: its arguments contain a marker that Tidegate put in place of a "
        "secret or of hidden text, and the server would store it as if it were the original. "
        "Edit only the other parts, or ask the user to make this change."
    )
    return Deny(Reason.MARKER_IN_ARGUMENTS, advice)
