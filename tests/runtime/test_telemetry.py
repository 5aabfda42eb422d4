import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def samples(client):
    families = text_string_to_metric_families(client.http.get("/metrics").text)
    found = (sample for family in families for sample in family.samples)
    return {
        (one.labels["tool"], one.labels["outcome"]): one.value for one in found if one.name == "tidegate_calls_total"
    }


def test_metrics_need_a_key_and_have_no_label_that_a_caller_made_up_or_may_not_see(own_harness):
    own_harness.add("s").on("resources/read")(lambda call: {"contents": []})
    harness = own_harness.start(access=[{"allow": "*", "to": "user:alice"}])
    for number in range(3):
        harness.who("s")
        harness.client().request("tools/call", name=f"s__made-up-{number}")
        harness.client().request("resources/read", uri=f"tidegate://s/made:{number}")
    assert samples(harness.client()) == {
        ("s__who", "ok"): 3,
        ("", "unknown"): 3,
        ("s__resource:*", "ok"): 3,
    }
    assert samples(harness.client(user="bob")) == {("", "unknown"): 3}
    assert harness.gateway.http(None).get("/metrics").status_code == 401


@pytest.mark.parametrize("carried_in", ["_meta", "headers"])
def test_a_span_continues_the_callers_trace_and_the_server_continues_it(own_harness, carried_in):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(sent.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    mock = own_harness.add("s")
    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.handle_request, daemon=True).start()
        own_harness.start(env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"})
        own_harness.client().call(
            "s__who", {"a": "personal"}, **{carried_in: {"traceparent": f"00-{TRACE}-{PARENT}-01"}}
        )
        own_harness.gateway.stop()
    (span,) = spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == (
        "tools/call s__who",
        TRACE,
        PARENT,
    )
    assert mock.received()[0].meta["traceparent"] == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert "personal" not in str(span)


def test_json_logs_are_json_throughout_and_hold_no_key(serve):
    gateway = serve({"gone": {"command": "no-such-command"}}, flags=["--log-format", "json"], auth={})
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert any(line.get("server") == "gone" and line["level"] == "warning" for line in lines)
    assert "tg_" not in gateway.log
