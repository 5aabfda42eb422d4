"""Merges the metrics of all worker processes."""

from typing import TYPE_CHECKING, Any

from tidegate.core.call import Caller, Notify, drop_notification
from tidegate.endpoint.replicas.codec import decode_caller, encode_caller
from tidegate.runtime.runtime import Runtime
from tidegate.store.cluster.rpc import ReplicaRpc

if TYPE_CHECKING:
    from prometheus_client.core import Metric

_TOPIC = "metrics"


class WorkerMetrics:
    """Answers `/metrics` for all workers. Each sample has a `worker` label, since workers restart separately."""

    def __init__(self, runtime: Runtime, workers: ReplicaRpc, worker_number: int) -> None:
        self._runtime = runtime
        self._workers = workers
        self._worker_number = worker_number
        workers.handlers[_TOPIC] = self._render_local

    async def render(self, viewer: Caller | None) -> bytes:
        # prometheus_client is slow to import, and most gateways are never scraped.
        from prometheus_client import generate_latest
        from prometheus_client.parser import text_string_to_metric_families

        encoded_viewer = encode_caller(viewer) if viewer else None
        reports = [await self._render_local(encoded_viewer, drop_notification)]
        reports += await self._workers.request_all(_TOPIC, encoded_viewer)
        merged = _MetricFamilies()
        for number, text in sorted(reports):
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    sample.labels["worker"] = str(number)
                if (known := merged.setdefault(family.name, family)) is not family:
                    known.samples += family.samples
        return generate_latest(merged)

    async def _render_local(self, viewer: list[Any] | None, notify: Notify) -> list[Any]:
        from tidegate.endpoint.http.metrics import render_metrics  # It imports prometheus_client.

        text = render_metrics(self._runtime, decode_caller(viewer) if viewer else None).decode()
        return [self._worker_number, text]


class _MetricFamilies(dict[str, "Metric"]):
    def collect(self) -> list["Metric"]:
        return list(self.values())
