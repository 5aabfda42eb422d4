"""Runs the gateway of `tidegate serve`: one process, or several workers under a supervisor."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tidegate.config import Config
from tidegate.core.errors import UserError
from tidegate.core.hosts import is_loopback
from tidegate.core.net.listener import bind, bind_unix_socket, own_url
from tidegate.core.platform.sockets import sockets_for_workers
from tidegate.core.text import pluralize
from tidegate.runtime.build import open_runtime
from tidegate.runtime.runtime import Runtime
from tidegate.runtime.serving import progress, signals
from tidegate.runtime.serving.banner import print_banner
from tidegate.runtime.serving.control import ControlServer
from tidegate.runtime.serving.exposure import config_for_host
from tidegate.runtime.serving.http import serve_http
from tidegate.runtime.serving.logs import eprint

if TYPE_CHECKING:
    from tidegate.runtime.serving.workers.worker import Worker


def run_gateway(
    read_config: Callable[[], Config],
    data_folder_for: Callable[[Config], Path],
    host: str,
    port: int,
    *,
    no_auth: bool,
    watch: bool = False,
    workers: int = 1,
) -> None:
    """Serve HTTP until a signal or `tidegate stop`. `read_config` is called again for each reload."""

    def read_for_this_host() -> Config:
        return config_for_host(read_config(), host)

    async def run(config: Config, sock: socket.socket, worker: "Worker | None") -> None:
        url, channel = own_url(host, sock), worker.channel if worker else None
        on_health = worker.report_health if worker else progress.report_health
        stop = partial(channel.notify, "stop") if channel else None
        async with AsyncExitStack() as stack:
            enter, private = stack.enter_async_context, stack.enter_context(bind_unix_socket())
            if channel:
                await enter(channel.open())
            runtime = await enter(open_runtime(config, data, on_health, is_service=True, supervisor=channel))
            control_server = ControlServer(runtime, read_for_this_host, url, private.getsockname(), stop=stop)
            await enter(control_server.run(data, watch=watch))

            async def reload(user: str) -> None:
                await control_server.reload(user)
                if channel:
                    channel.notify("reload the others")

            metrics = await enter(worker.attach(runtime)) if worker else None
            http_service = await enter(
                serve_http(
                    runtime,
                    sock,
                    host,
                    requires_auth=not no_auth,
                    private=private,
                    reload=reload,
                    worker_metrics=metrics,
                )
            )
            if channel:
                channel.notify("serving")
            if worker and not worker.reports_startup:
                await runtime.upstreams.wait_ready()
                await worker.wait_for_all_ready()
            else:
                await print_banner(runtime, http_service.key_cache, url, data)
                await _report_when_ready(runtime, worker, data)
            await asyncio.Event().wait()

    def run_process(config: Config, sock: socket.socket, worker: "Worker | None" = None) -> None:
        signals.run_async(run(config, sock, worker), is_service=True, ignore_second_signal=bool(worker))

    config = read_for_this_host()
    data = data_folder_for(config)
    if no_auth and not is_loopback(host):
        raise UserError(
            f"--no-auth is for loopback only, and {host} is open to other machines. Leave out --host, or use keys."
        )
    with bind(host, port) as sock:
        if workers == 1:
            return run_process(config, sock)
        # Imported late: most gateways have no workers, and so need none of the replicas' code.
        from tidegate.runtime.serving.workers.supervisor import WorkerSupervisor

        return WorkerSupervisor(config, read_for_this_host, sockets_for_workers(sock, workers), run_process).run()


async def _report_when_ready(runtime: Runtime, worker: "Worker | None", data: Path) -> None:
    await progress.wait_for_servers(runtime.upstreams)
    if worker:
        await worker.wait_for_all_ready()
    healths = [server.health() for server in runtime.upstreams.servers.values()]
    tools = pluralize(sum(health.counts["tools"] for health in healths), "tool")
    working = sum(health.state in ("ready", "personal") for health in healths)
    progress.report_labels(healths, runtime.config, data)
    eprint(f"Ready: {tools} from {working} of {pluralize(len(healths), 'server')}.")
