"""`tidegate stdio`"""

import re
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tidegate.app import open_pipeline
from tidegate.cli import lifetime, options, progress
from tidegate.config import Config, Limits, Remote
from tidegate.core.errors import UserError
from tidegate.endpoint.bridge import Bridge
from tidegate.endpoint.front import Front
from tidegate.endpoint.pipes import Pipes
from tidegate.endpoint.stdio import StdioEndpoint
from tidegate.identity.secret import load_secret

# Many hosts read the lists only once, so the first ones wait longer than they do over HTTP.
_LISTS_WAIT = 10
# The gateway at the other end has the limit that counts.
_BRIDGE_LIMIT = 32 * Limits().max_message


def stdio(
    file: options.File = None,
    url: Annotated[
        str | None, typer.Option(help="Relay to the running gateway at this endpoint.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(envvar="TIDEGATE_KEY", help="The key for --url.")
    ] = None,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Speak MCP on stdin and stdout, for hosts that only launch commands."""
    if url is None:
        lifetime.run(_serve(options.read_usable_config(file, config_file)), is_service=True)
    elif file or config_file:
        raise UserError("Give a config file or --url, not both.")
    else:
        lifetime.run(_bridge(_gateway_at(url, key)), is_service=True)


async def _serve(config: Config) -> None:
    pipes = Pipes(config.limits.max_message)
    async with open_pipeline(config, progress.report) as pipeline:
        start = partial(pipeline.fleet.start, awaited_for=_LISTS_WAIT)
        await StdioEndpoint(Front(pipeline, load_secret(None)), pipes, start).serve()
        await pipes.close()


async def _bridge(gateway: Remote) -> None:
    pipes = Pipes(_BRIDGE_LIMIT)
    await Bridge(gateway, pipes, _BRIDGE_LIMIT).serve()
    await pipes.close()


def _gateway_at(url: str, key: str | None) -> Remote:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("--url must be an http or https URL, like http://127.0.0.1:8720/mcp.")
    key = (key or "").strip()
    if not re.fullmatch("[!-~]*", key):
        raise UserError("The key has characters that no key has. Copy it again.")
    endpoint = url if parts.path.strip("/") else parts._replace(path="/mcp").geturl()
    return Remote(endpoint, {"authorization": f"Bearer {key}"} if key else {})
