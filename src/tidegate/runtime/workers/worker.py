"""What a gateway does besides, when it is one of several workers."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from tidegate.cli import progress
from tidegate.endpoint.http.app import HttpApp
from tidegate.endpoint.replicas.metrics import WorkerMetrics
from tidegate.runtime.gateway import Gateway
from tidegate.runtime.workers.supervisor_channel import SupervisorChannel
from tidegate.store.cluster.rpc import ReplicaRpc
from tidegate.upstream.health import Health


@dataclass
class Worker:
    number: int
    channel: SupervisorChannel
    reports_startup: bool
    """Only the first reports on its start."""

    def report_health(self, health: Health) -> None:
        if self.reports_startup or (self.channel.all_ready.is_set() and health.state == "failed"):
            progress.report_health(health)

    @asynccontextmanager
    async def attach(self, gateway: Gateway, app: HttpApp) -> AsyncIterator[None]:
        config, reload_here = gateway.pipeline.snapshot.config, gateway.reload_config

        async def reload_all(user: str) -> None:
            assert reload_here
            await reload_here(user)
            self.channel.notify("reload the others")

        gateway.reload_config = reload_all
        gateway.on_reloaded.append(lambda new: self.channel.notify("reloaded", new.digest))
        async with AsyncExitStack() as stack:
            rpc = gateway.pipeline.rpc
            if rpc is None or config.cache:  # Those on a cache are other machines' too.
                rpc = ReplicaRpc(self.channel, gateway.secret)
                await stack.enter_async_context(rpc.open())
            app.worker_metrics = WorkerMetrics(gateway.pipeline, rpc, self.number).render
            self.channel.notify("serving")
            yield

    async def wait_for_all_ready(self) -> None:
        self.channel.notify("ready")
        await self.channel.all_ready.wait()
