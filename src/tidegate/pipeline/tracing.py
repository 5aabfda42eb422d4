"""Makes an OpenTelemetry span for each call, as a child of the caller's span and the parent of the server's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tidegate.core.call import Call
from tidegate.core.errors import UserError
from tidegate.core.version import __version__

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_TRACE_CONTEXT_KEYS = ("traceparent", "tracestate")
_OK_OUTCOMES = ("ok", "input_required")


class Tracing:
    """Starts and ends spans. OpenTelemetry is an optional extra, so it is imported only when tracing is on."""

    def __init__(self, tracer: "Tracer") -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._trace, self._tracer = trace, tracer
        self._propagator = TraceContextTextMapPropagator()

    def start_span(self, call: Call) -> "Span":
        """Start a call's span, and put its trace context in the `_meta` that the server gets."""
        meta = call.params.get("_meta", {})
        incoming = {key: meta[key] for key in _TRACE_CONTEXT_KEYS if type(meta.get(key)) is str}
        parent = self._propagator.extract(incoming)
        span = self._tracer.start_span(call.method, parent, self._trace.SpanKind.SERVER)
        outgoing: dict[str, str] = {}
        self._propagator.inject(outgoing, self._trace.set_span_in_context(span))
        call.params = call.params | {"_meta": meta | outgoing}
        return span

    def end_span(self, span: "Span", call: Call, outcome: str) -> None:
        """End a span with the call's outcome. A span holds no argument and no URI."""
        attributes = {"mcp.method.name": call.method, "enduser.id": call.caller.principal.user}
        span.set_attributes(attributes | {"tidegate.call_id": call.id, "tidegate.outcome": outcome})
        if subject := call.subject:
            span.set_attribute("tidegate.server", subject.server)
            if subject.kind in ("tool", "prompt"):
                span.update_name(f"{call.method} {subject}")
                span.set_attribute(f"gen_ai.{subject.kind}.name", str(subject))
        if outcome not in _OK_OUTCOMES:
            span.set_attribute("error.type", outcome)
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()


@contextmanager
def open_tracing() -> Iterator[Tracing | None]:
    """Export spans until the block ends. Gives None unless OpenTelemetry's own variables name a collector."""
    if not any(map(os.environ.get, _ENDPOINT_VARIABLES)) or os.environ.get("OTEL_SDK_DISABLED") == "true":
        yield None
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        advice = "Install tidegate[tracing], or set OTEL_SDK_DISABLED=true."
        raise UserError(f"{_ENDPOINT_VARIABLES[0]} asks for traces. {advice}") from None
    name = os.environ.get("OTEL_SERVICE_NAME") or "tidegate"
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield Tracing(provider.get_tracer("tidegate", __version__))
    finally:
        provider.shutdown()
