"""`tidegate inspect --playground`: serves the console's playground for one server, from a temporary gateway."""

import asyncio
import sys
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from tidegate.auth.identity.login_links import LINK_TTL_SECONDS, create_login_link
from tidegate.cli.commands.inspect.run import EXIT_UNREACHABLE
from tidegate.cli.options import DEFAULT_HOST
from tidegate.cli.terminal import show
from tidegate.config import Config, ServerConfig
from tidegate.config.guard import GuardConfig, GuardMode
from tidegate.core.net.listener import bind
from tidegate.core.principal import OWNER
from tidegate.runtime.build import open_runtime
from tidegate.runtime.serving import logs, progress
from tidegate.runtime.serving.http import serve_http
from tidegate.runtime.serving.logs import eprint
from tidegate.store.one_time_tokens import OneTimeTokens

_PAGE = "/console/playground"


async def serve_playground(server: ServerConfig, *, open_browser: bool) -> None:
    # A person makes each call by hand, so there is nothing for them to approve.
    config = Config({server.name: server}, guard=GuardConfig(mode=GuardMode.OBSERVE))
    logs.register_secrets(config.secrets())
    with TemporaryDirectory(prefix="tidegate-") as data, bind(DEFAULT_HOST, 0) as sock:
        async with (
            open_runtime(config, Path(data), progress.report_health) as runtime,
            serve_http(runtime, sock, DEFAULT_HOST),
        ):
            upstreams = runtime.upstreams
            await progress.wait_for_servers(upstreams)
            if upstreams.servers[server.name].health().state == "failed":
                raise typer.Exit(EXIT_UNREACHABLE)
            tokens = OneTimeTokens(runtime.database, runtime.secret)
            link = await create_login_link(tokens, runtime.public_url.base, OWNER, (), _PAGE)
            eprint(f"Open this once, within {LINK_TTL_SECONDS // 60} minutes. Ctrl-C ends the playground.")
            show(link)
            if open_browser and sys.stdout.isatty():
                await asyncio.to_thread(webbrowser.open, link)
            await asyncio.Event().wait()
