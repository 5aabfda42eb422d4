import pytest
from mcp import Client, StdioServerParameters

from tests.support.prefork import sdk_python


@pytest.fixture(scope="module", params=["legacy", "2026-07-28"])
def launch(request):
    """Makes a client, of each era in turn, that starts an example as its own process."""

    def client(example, *arguments, cwd=None, **options):
        args = ["-m", f"tidegate.examples.{example}", *map(str, arguments)]
        server = StdioServerParameters(command=sdk_python(), args=args, cwd=cwd)
        return Client(server, mode=request.param, **options)

    return client
