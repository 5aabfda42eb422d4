"""`tidegate call`: calls one tool through a gateway that is started for the purpose."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from tidegate.catalog import public_names
from tidegate.cli import options
from tidegate.cli.local_gateway import local_gateway
from tidegate.cli.terminal import show_content, show_json
from tidegate.config import Config, ServerConfig
from tidegate.core.errors import UserError
from tidegate.core.wire.codec import Object
from tidegate.pipeline.output import reassemble
from tidegate.runtime.serving import signals


def call(
    tool: Annotated[str, Argument(help="The tool's name, as `tidegate tools` shows it.")],
    arguments: Annotated[str, Argument(metavar="[JSON]", help="Its arguments, or - to read them from stdin.")] = "{}",
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    params = {"name": tool, "arguments": options.parse_arguments(arguments)}
    config = _with_candidate_servers(options.read_usable_config(None, config_file), tool)
    result = signals.run_async(_call_and_read_all(config, data, params))
    del result["resultType"]
    if as_json:
        show_json(result)
    else:
        show_content(result)
    raise Exit(1 if result.get("isError") else 0)


async def _call_and_read_all(config: Config, data: Path | None, params: Object) -> Object:
    """Make the call, and read a capped result to its end, since its other pages would be lost with this process."""
    async with local_gateway(config, data) as request:
        send = partial(request, "tools/call")
        try:
            return await reassemble.reassemble_result(await send(params), send)
        except reassemble.PageUnavailable as error:
            raise UserError(f"{reassemble.PAGE_LOST_MESSAGE} {error}") from None


def _with_candidate_servers(config: Config, tool: str) -> Config:
    """Keep only the servers that may have this tool, so that one call does not wait for a dozen to start."""

    def may_provide_tool(server: ServerConfig) -> bool:
        has_alias = any(known.alias == tool for known in server.tools.values())
        stem = tool.partition(public_names.SEPARATOR)[0]
        return has_alias or not server.prefix or stem in public_names.stems(server.prefix)

    servers = {name: server for name, server in config.servers.items() if may_provide_tool(server)}
    return replace(config, servers=servers)
