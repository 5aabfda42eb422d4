"""The gateway that a connected client starts, and the others share."""

import os
import socket
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tidegate.cli import progress
from tidegate.cli.commands.serve import config_for_host
from tidegate.cli.commands.stdio import FIRST_LIST_TIMEOUT
from tidegate.cli.options import DEFAULT_HOST
from tidegate.config import Config, load_config
from tidegate.core.errors import UserError
from tidegate.core.hosts import is_loopback
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.control import ControlServer

_IDLE_TIMEOUT = 3600


def serve_on_demand(path: Path, data: Path) -> None:
    from tidegate.core.net.listener import bind_unix_socket, own_url
    from tidegate.runtime.build import open_runtime
    from tidegate.runtime.serving.http import serve_http

    def read_config() -> Config:
        return config_for_host(load_config(path, defer_missing=True), DEFAULT_HOST)

    async def run(sock: socket.socket, private: socket.socket) -> None:
        address = own_url(DEFAULT_HOST, sock), private.getsockname()
        async with (
            open_runtime(config, data, progress.report_health, is_service=True) as runtime,
            AsyncExitStack() as stack,
        ):
            control = ControlServer(runtime, read_config, *address, is_on_demand=True)
            await stack.enter_async_context(control.run(data, watch=False))
            serving = serve_http(
                runtime, sock, DEFAULT_HOST, private=private, lists_timeout=FIRST_LIST_TIMEOUT, reload=control.reload
            )
            http_service = await stack.enter_async_context(serving)
            # From here on there is the log, which is bounded.
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stderr.fileno())
            # The page of a held call has to outlast it.
            await http_service.wait_until_idle(max(_IDLE_TIMEOUT, config.guard.approval_timeout))

    config = read_config()
    with _bind(config, data) as sock, bind_unix_socket() as private:
        signals.run_async(run(sock, private), is_service=True)


def _bind(config: Config, data: Path) -> socket.socket:
    """On the same port as last time if that is free, so that links and sign-ins still lead here."""
    from tidegate.admin.client_setup.records import SetupStore
    from tidegate.core.net.listener import bind

    store, public = SetupStore(data), urlsplit(config.public_url or "")
    with suppress(UserError):
        if port := (is_loopback(public.hostname or "") and public.port) or store.load_port():
            return bind(DEFAULT_HOST, port)
    sock = bind(DEFAULT_HOST, 0)
    store.save_port(sock.getsockname()[1])
    return sock
