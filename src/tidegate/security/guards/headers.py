"""Headers that repeat arguments must repeat them truly, since a balancer may have acted on them."""

from tidegate.core.verdict import Verdict
from tidegate.core.wire import routing
from tidegate.security.guards.context import GuardContext


def check_headers(ctx: GuardContext) -> Verdict:
    """A mismatch is the client's fault and not the model's, so it is raised as a protocol error."""
    call, tool = ctx.call, ctx.tool
    if tool and tool.mirrors and call.headers is not None:
        arguments = call.params.get("arguments") or {}
        mirrors = tool.mirrors
        if names := tool.renaming:
            mirrors = {key: names.path_as_sent(path, arguments) for key, path in mirrors.items()}
        routing.check_parameter_headers(call.headers, mirrors, arguments)
    return None
