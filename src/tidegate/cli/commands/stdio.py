"""`tidegate stdio`: a bridge to a running gateway with `--client` or `--url`, and otherwise a whole gateway."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from typer import Option

from tidegate.admin.client_setup.autostart import AutostartBridge
from tidegate.cli import options
from tidegate.config import data_directory, find_config
from tidegate.config.locations import GatewayPaths, canonical_config_path
from tidegate.core.errors import UserError
from tidegate.endpoint.stdio.bridge import StdioBridge
from tidegate.endpoint.stdio.gateway_url import MAX_MESSAGE_BYTES, gateway_remote, search_remote
from tidegate.endpoint.stdio.pipes import StdioPipes
from tidegate.runtime.serving import signals


def stdio(
    file: options.File = None,
    url: Annotated[str | None, Option(help="Relay to the running gateway at this endpoint.")] = None,
    key: Annotated[str | None, Option(envvar="TIDEGATE_KEY", help="The key for --url.")] = None,
    client: Annotated[
        str | None, Option(help="Relay to the shared gateway as this client, starting it if need be.")
    ] = None,
    search: Annotated[bool, Option("--search", help="Keep the tools behind search_tools and call_tools.")] = False,
    wait: Annotated[
        float | None, Option(min=1, help="With --client: how many seconds the first list may wait for a new server.")
    ] = None,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    if client and url:
        raise UserError("Give --client or --url, not both.")
    endpoint = "/search/mcp" if search else "/mcp"
    if client:
        path = canonical_config_path(find_config(file or config_file))
        gateway_paths = GatewayPaths(path, data_directory(data, path))
        signals.run_async(_run_bridge(partial(AutostartBridge, client, gateway_paths, endpoint, wait)), is_service=True)
    elif url is None:
        # Imported late: this is the whole gateway, and every app window starts a bridge, which must stay light.
        from tidegate.runtime.serving.stdio import serve_stdio

        read = partial(options.read_usable_config, file, config_file)
        signals.run_async(serve_stdio(read, data, searches=search), is_service=True)
    elif file or config_file:
        raise UserError("Give a config file or --url, not both.")
    elif gateway := search_remote(gateway_remote(url, key)) if search else gateway_remote(url, key):
        signals.run_async(_run_bridge(partial(StdioBridge, gateway)), is_service=True)
    else:
        raise UserError("--search covers all the servers. Give the URL of /mcp.")


async def _run_bridge(make_bridge: Callable[[StdioPipes, int], StdioBridge]) -> None:
    pipes = StdioPipes(MAX_MESSAGE_BYTES)
    await make_bridge(pipes, MAX_MESSAGE_BYTES).serve()
    await pipes.close()
