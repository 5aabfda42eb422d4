"""`tidegate stdio`"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tidegate.cli import options, progress
from tidegate.config import Config, Remote, data_directory, find_config
from tidegate.config.locations import GatewayPaths, canonical_config_path
from tidegate.core.call import ClientTraits
from tidegate.core.errors import UserError
from tidegate.endpoint.stdio.gateway_url import MAX_MESSAGE_BYTES, gateway_remote, search_remote
from tidegate.endpoint.stdio.pipes import StdioPipes
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.control import ControlServer

# Many hosts read the lists only once, so the first ones wait longer than they do over HTTP.
FIRST_LIST_TIMEOUT = 10


def stdio(
    file: options.File = None,
    url: Annotated[str | None, typer.Option(help="Relay to the running gateway at this endpoint.")] = None,
    key: Annotated[str | None, typer.Option(envvar="TIDEGATE_KEY", help="The key for --url.")] = None,
    client: Annotated[
        str | None, typer.Option(help="Relay to the shared gateway as this client, starting it if need be.")
    ] = None,
    search: Annotated[
        bool, typer.Option("--search", help="Keep the tools behind search_tools and call_tools.")
    ] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Speak MCP on stdin and stdout, for hosts that only launch commands."""
    if client and url:
        raise UserError("Give --client or --url, not both.")
    endpoint = "/search/mcp" if search else "/mcp"
    if client:
        path = canonical_config_path(find_config(file or config_file))
        gateway_paths = GatewayPaths(path, data_directory(data, path))
        signals.run_async(_bridge_to_shared_gateway(client, gateway_paths, endpoint), is_service=True)
    elif url is None:
        read = partial(options.read_usable_config, file, config_file)
        signals.run_async(_serve_stdio(read, data, searches=search), is_service=True)
    elif file or config_file:
        raise UserError("Give a config file or --url, not both.")
    elif gateway := search_remote(gateway_remote(url, key)) if search else gateway_remote(url, key):
        signals.run_async(_bridge_to_url(gateway), is_service=True)
    else:
        raise UserError("--search covers all the servers. Give the URL of /mcp.")


async def _serve_stdio(read_config: Callable[[], Config], data: Path | None, *, searches: bool) -> None:
    from tidegate.endpoint.state import EndpointState
    from tidegate.endpoint.stdio.server import StdioEndpoint
    from tidegate.runtime.build import open_runtime

    progress.warn_if_unpinned(config := read_config())
    folder, pipes = data_directory(data, config.path), StdioPipes(config.limits.max_message)
    async with (
        open_runtime(config, folder, progress.report_health) as runtime,
        ControlServer(runtime, read_config, None).run(folder, watch=False),
    ):
        upstreams = runtime.upstreams

        async def report_labels() -> None:
            await upstreams.wait_ready()
            progress.report_labels([one.health() for one in upstreams.servers.values()], config, folder)

        def start(traits: ClientTraits) -> None:
            upstreams.start(traits, list_wait=FIRST_LIST_TIMEOUT)
            runtime.background.spawn(report_labels())

        await StdioEndpoint(EndpointState(runtime.pipeline, runtime.secret), pipes, start, searches=searches).serve()
        await pipes.close()


async def _bridge_to_url(gateway: Remote) -> None:
    from tidegate.endpoint.stdio.bridge import StdioBridge

    pipes = StdioPipes(MAX_MESSAGE_BYTES)
    await StdioBridge(gateway, pipes, MAX_MESSAGE_BYTES).serve()
    await pipes.close()


async def _bridge_to_shared_gateway(client: str, gateway_paths: GatewayPaths, endpoint: str) -> None:
    from tidegate.admin.client_setup.autostart import AutostartBridge

    pipes = StdioPipes(MAX_MESSAGE_BYTES)
    await AutostartBridge(client, gateway_paths, endpoint, pipes, MAX_MESSAGE_BYTES).serve()
    await pipes.close()
