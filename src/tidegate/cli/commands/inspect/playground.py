"""One server behind a gateway that lasts as long as the command, for the console's playground."""

import asyncio
import sys
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from tidegate.auth.identity.login_links import LINK_TTL_SECONDS, create_login_link
from tidegate.cli import progress
from tidegate.cli.commands.inspect.run import EXIT_UNREACHABLE
from tidegate.cli.options import DEFAULT_HOST
from tidegate.cli.terminal import eprint, show
from tidegate.config import Config, ServerConfig
from tidegate.config.guard import GuardConfig, GuardMode
from tidegate.core.net.listener import bind
from tidegate.core.principal import OWNER
from tidegate.runtime import logs
from tidegate.runtime.gateway import open_gateway
from tidegate.runtime.http_service import serve_http
from tidegate.store.one_time_tokens import OneTimeTokens

_PAGE = "/console/playground"


async def serve_playground(server: ServerConfig, *, open_browser: bool) -> None:
    # A person makes each call by hand, so there is nothing for them to approve.
    config = Config({server.name: server}, guard=GuardConfig(mode=GuardMode.OBSERVE))
    logs.register_secrets(config.secrets())
    with TemporaryDirectory(prefix="tidegate-") as data, bind(DEFAULT_HOST, 0) as sock:
        async with (
            open_gateway(config, Path(data), progress.report_health) as gateway,
            serve_http(gateway, sock, DEFAULT_HOST, requires_auth=True) as http_service,
        ):
            upstreams = gateway.pipeline.upstreams
            await progress.wait_for_servers(upstreams)
            if upstreams.servers[server.name].health().state == "failed":
                raise typer.Exit(EXIT_UNREACHABLE)
            one_time_tokens = OneTimeTokens(gateway.database, gateway.secret)
            link = await create_login_link(one_time_tokens, http_service.app.public_url.base, OWNER, (), _PAGE)
            eprint(f"Open this once, within {LINK_TTL_SECONDS // 60} minutes. Ctrl-C ends the playground.")
            show(link)
            if open_browser and sys.stdout.isatty():
                await asyncio.to_thread(webbrowser.open, link)
            await asyncio.Event().wait()
