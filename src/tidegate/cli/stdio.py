"""`tidegate stdio`"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tidegate.cli import lifetime, options, progress
from tidegate.cli.operating import Operator
from tidegate.config import Config, Remote, data_directory, find_config
from tidegate.config.locations import Home, anchored
from tidegate.core.call import Traits
from tidegate.core.errors import UserError
from tidegate.endpoint.pipes import Pipes
from tidegate.endpoint.reaching import MAX_MESSAGE, gateway_at, search_beside

# Many hosts read the lists only once, so the first ones wait longer than they do over HTTP.
LISTS_WAIT = 10


def stdio(
    file: options.File = None,
    url: Annotated[
        str | None, typer.Option(help="Relay to the running gateway at this endpoint.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(envvar="TIDEGATE_KEY", help="The key for --url.")
    ] = None,
    client: Annotated[
        str | None,
        typer.Option(help="Relay to the shared gateway as this client, starting it if need be."),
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
        path = anchored(find_config(file or config_file))
        home = Home(path, data_directory(data, path))
        lifetime.run(_share(client, home, endpoint), is_service=True)
    elif url is None:
        read = partial(options.read_usable_config, file, config_file)
        lifetime.run(_serve(read, data, searches=search), is_service=True)
    elif file or config_file:
        raise UserError("Give a config file or --url, not both.")
    elif gateway := search_beside(gateway_at(url, key)) if search else gateway_at(url, key):
        lifetime.run(_bridge(gateway), is_service=True)
    else:
        raise UserError("--search covers all the servers. Give the URL of /mcp.")


async def _serve(read: Callable[[], Config], data: Path | None, *, searches: bool) -> None:
    from tidegate.app.gateway import open_gateway
    from tidegate.endpoint.stdio import StdioEndpoint

    progress.warn_of_unpinned(config := read())
    folder, pipes = data_directory(data, config.path), Pipes(config.limits.max_message)
    async with (
        open_gateway(config, folder, progress.report) as gateway,
        Operator(gateway, read, None).on_duty(folder, watches=False),
    ):
        fleet = gateway.pipeline.fleet

        async def report_labels() -> None:
            await fleet.settle()
            progress.report_labels([one.health() for one in fleet.servers.values()], config, folder)

        def start(traits: Traits) -> None:
            fleet.start(traits, awaited_for=LISTS_WAIT)
            gateway.background.spawn(report_labels())

        await StdioEndpoint(gateway.front, pipes, start, searches=searches).serve()
        await pipes.close()


async def _bridge(gateway: Remote) -> None:
    from tidegate.endpoint.bridge import Bridge

    pipes = Pipes(MAX_MESSAGE)
    await Bridge(gateway, pipes, MAX_MESSAGE).serve()
    await pipes.close()


async def _share(client: str, home: Home, endpoint: str) -> None:
    from tidegate.clients.bridging import SharedBridge

    pipes = Pipes(MAX_MESSAGE)
    await SharedBridge(client, home, endpoint, pipes, MAX_MESSAGE).serve()
    await pipes.close()
