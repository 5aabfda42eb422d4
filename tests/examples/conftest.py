import sys

import pytest
from mcp import Client, StdioServerParameters


@pytest.fixture(scope="module", params=["legacy", "2026-07-28"])
def launch(request):
    """Makes a client, of each era in turn, that starts an example as its own process."""

    def client(example, *arguments, cwd=None, **options):
        args = ["-m", f"tidegate.examples.{example}", *map(str, arguments)]
        server = StdioServerParameters(command=sys.executable, args=args, cwd=cwd)
        return Client(server, mode=request.param, **options)

    return client
