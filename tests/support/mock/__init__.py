"""An MCP server that lives in the test's own process, so that the test can make it misbehave.

    mock = MockServer("stdio", revisions=[LEGACY])

    @mock.tool()
    def slow(request):
        request.progress(1)
        return "done"

A handler runs in a thread of its own. It returns a result, or text as a tool's; raises `Fault` for
an error; or returns `NO_ANSWER`, having written whatever it likes with `request.write`.
"""

from tests.support.mock.server import NO_ANSWER, Fault, MockServer

__all__ = ["NO_ANSWER", "Fault", "MockServer"]
