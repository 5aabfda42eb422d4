"""Headers that repeat arguments must repeat them truly, since a balancer may have acted on them."""

from tidegate.catalog.shelf import Item
from tidegate.core.call import Call
from tidegate.core.verdict import Verdict
from tidegate.wire import routing


def check_headers(call: Call, tool: Item) -> Verdict:
    """A mismatch is the client's fault and not the model's, so it is raised as a protocol error."""
    if tool.mirrors and call.headers is not None:
        arguments = call.params.get("arguments") or {}
        routing.check_parameter_headers(call.headers, tool.mirrors, arguments)
    return None
