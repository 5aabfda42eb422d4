"""Runs a gateway of its own for one client, on stdin and stdout."""

from collections.abc import Callable
from pathlib import Path

from tidegate.config import Config, data_directory
from tidegate.core.call import ClientTraits
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.stdio.pipes import StdioPipes
from tidegate.endpoint.stdio.server import StdioEndpoint
from tidegate.runtime.build import open_runtime
from tidegate.runtime.serving import progress
from tidegate.runtime.serving.control import ControlServer
from tidegate.runtime.serving.exposure import warn_if_unpinned

_FIRST_LIST_TIMEOUT = 25
"""How long the first lists wait for slow servers. It is longer than over HTTP, as many hosts read them only once."""


async def serve_stdio(read_config: Callable[[], Config], data: Path | None, *, searches: bool) -> None:
    """Serve until stdin ends. Servers start at the client's first request, once its capabilities are known."""
    warn_if_unpinned(config := read_config())
    folder, pipes = data_directory(data, config.path), StdioPipes(config.limits.max_message)
    async with (
        open_runtime(config, folder, progress.report_health) as runtime,
        ControlServer(runtime, read_config, None).run(folder, watch=False),
    ):
        upstreams = runtime.upstreams

        async def report_labels() -> None:
            await upstreams.wait_ready()
            progress.report_labels([server.health() for server in upstreams.servers.values()], config, folder)

        def start(traits: ClientTraits) -> None:
            upstreams.start(traits, list_wait=_FIRST_LIST_TIMEOUT)
            runtime.background.spawn(report_labels())

        await StdioEndpoint(EndpointState(runtime.pipeline, runtime.secret), pipes, start, searches=searches).serve()
        await pipes.close()
