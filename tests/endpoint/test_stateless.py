import base64
import json

import pytest

from tests.endpoint.echo_server import add_a_tool, refusal_of
from tests.support.wire import LEGACY, MODERN, REVISIONS, WireClient, text_of

META = "io.modelcontextprotocol/"


def wrapped(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def test_discovery_names_every_revision_and_the_gateway(modern):
    found = modern.result("server/discover")
    assert found["supportedVersions"] == list(REVISIONS)
    assert found["_meta"][META + "serverInfo"]["name"] == "tidegate"


@pytest.mark.parametrize("kind", ["tools", "prompts", "resources", "resources/templates"])
def test_lists_are_complete_and_private(modern, kind):
    listed = modern.result(f"{kind}/list")
    assert (listed["resultType"], listed["cacheScope"]) == ("complete", "private")


def test_a_quick_call_gets_plain_json_and_no_session_whatever_it_sends(modern):
    message = modern.message("tools/call", name="shop__echo")
    response = modern.post(message, {"mcp-session-id": "old", "last-event-id": "7"})
    assert response.headers["content-type"] == "application/json"
    assert "mcp-session-id" not in response.headers
    assert text_of(response.json()["result"]) == "{}"


@pytest.mark.parametrize("request_id", [0, -1, "", "é\ud83d", 2**70])
def test_any_id_comes_back_as_it_was_sent(modern, request_id):
    message = modern.message("tools/call", name="shop__echo") | {"id": request_id}
    assert modern.post(message).json()["id"] == request_id


def test_trace_context_reaches_the_server_and_the_callers_claims_do_not(modern, echo_server):
    claims = {META + "clientInfo": {"name": "impostor", "version": "1"}, "tidegate/verdict": {}}
    modern.call("shop__echo", _meta={"traceparent": "00-ab-cd-01"} | claims)
    seen = echo_server.received()[-1]
    assert seen.meta["traceparent"] == "00-ab-cd-01"
    assert "impostor" not in json.dumps(seen.message)
    assert "tidegate/verdict" not in seen.meta
    assert "authorization" not in seen.headers


@pytest.mark.parametrize(
    "meta",
    [
        None,
        {META + "protocolVersion": MODERN},
        {META + "clientCapabilities": {}},
        {META + "protocolVersion": 7, META + "clientCapabilities": {}},
        {META + "protocolVersion": MODERN, META + "clientCapabilities": []},
    ],
)
def test_an_incomplete_envelope_is_invalid_params(modern, meta):
    response = modern.post(modern.message("tools/list") | {"params": {"_meta": meta}})
    assert refusal_of(response) == (400, -32602)


@pytest.mark.parametrize(("asked", "offered"), [("2099-01-01", REVISIONS), (LEGACY, [MODERN])])
def test_an_unsupported_version_is_told_which_would_work(modern, asked, offered):
    headers, meta = {"mcp-protocol-version": asked}, {META + "protocolVersion": asked}
    error = modern.error("tools/list", headers=headers, _meta=meta)
    assert (modern.response.status_code, error["code"]) == (400, -32022)
    assert error["data"] == {"supported": list(offered), "requested": asked}


@pytest.mark.parametrize("method", ["no/such", "ping", "initialize", "logging/setLevel"])
def test_an_unknown_or_removed_method_is_404(modern, method):
    assert refusal_of(modern.post(modern.message(method))) == (404, -32601)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", {"name": "shop__absent"}),
        ("tools/call", {"name": "shop__echo", "arguments": [1]}),
        ("tools/call", {}),
        ("tools/list", {"cursor": "made up"}),
        ("resources/read", {"uri": "absent://here"}),
        ("subscriptions/listen", {}),
    ],
)
def test_what_does_not_exist_is_invalid_params(modern, method, params):
    assert modern.error(method, **params)["code"] == -32602


def test_a_notification_is_accepted_with_no_body(modern):
    response = modern.post({"jsonrpc": "2.0", "method": "notifications/anything"})
    assert (response.status_code, response.content) == (202, b"")


@pytest.mark.parametrize("verb", ["GET", "DELETE", "PUT"])
@pytest.mark.parametrize("session", [{}, {"mcp-session-id": "old"}])
def test_only_post_is_allowed(modern, verb, session):
    response = modern.http.request(verb, "/mcp", headers=modern.headers() | session)
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("mcp-protocol-version", None),
        ("mcp-protocol-version", LEGACY),
        ("mcp-method", None),
        ("mcp-method", "Tools/Call"),
        ("mcp-name", None),
        ("mcp-name", "echo"),
        ("mcp-name", wrapped("shop__wait")),
        ("mcp-name", wrapped("shop__echo").replace("base64", "BASE64")),
        ("mcp-name", "=?base64?!!?="),
    ],
)
def test_a_routing_header_that_is_missing_or_differs_stops_the_call(modern, echo_server, header, value):
    before, message = len(echo_server.received()), modern.message("tools/call", name="shop__echo")
    response = modern.post(message, {header: value})
    assert refusal_of(response) == (400, -32020)
    assert response.json()["id"] == message["id"]
    assert len(echo_server.received()) == before


def test_a_routing_header_sent_twice_is_refused(modern):
    message = modern.message("tools/call", name="shop__echo")
    headers = [("mcp-name", "shop__wait"), *modern.headers(message).items()]
    assert refusal_of(modern.http.post("/mcp", json=message, headers=headers)) == (400, -32020)


def test_the_name_header_is_decoded_and_then_written_anew_for_the_server(modern, echo_server):
    modern.call("shop__echo", headers={"mcp-name": wrapped("shop__echo")})
    assert echo_server.received()[-1].headers["mcp-name"] == "echo"


def test_a_uri_outside_ascii_travels_in_base64(gateway, echo_server):
    with WireClient(gateway, path="/servers/shop/mcp") as client:
        client.result("resources/read", uri="file:///世界")
    assert echo_server.received("resources/read")[-1].headers["mcp-name"] == wrapped("file:///世界")


@pytest.mark.parametrize(
    ("arguments", "headers", "forwarded"),
    [
        ({"region": "eu"}, {"Mcp-Param-Region": "eu"}, {"region": "eu"}),
        ({"region": " é"}, {"mcp-param-region": wrapped(" é")}, {"region": wrapped(" é")}),
        ({"count": 42}, {"mcp-param-count": "42.0"}, {"count": "42"}),
        ({"dry": False}, {"mcp-param-dry": "false"}, {"dry": "false"}),
        ({}, {}, {}),
        ({}, {"mcp-param-unknown": "kept"}, {"unknown": "kept"}),
    ],
)
def test_true_parameter_headers_reach_the_server(modern, echo_server, arguments, headers, forwarded):
    assert json.loads(text_of(modern.call("shop__route", arguments, headers=headers))) == arguments
    seen = echo_server.received()[-1].headers
    assert {name[10:]: seen[name] for name in seen if name.startswith("mcp-param-")} == forwarded


@pytest.mark.parametrize(
    ("arguments", "headers"),
    [
        ({"region": "eu"}, {}),
        ({"region": "eu"}, {"mcp-param-region": "us"}),
        ({"region": "é"}, {"mcp-param-region": "é".encode("latin-1")}),
        ({"region": ""}, {"mcp-param-region": "=?base64?="}),
        ({}, {"mcp-param-region": "eu"}),
        ({"count": 42}, {"mcp-param-count": "43"}),
        ({"dry": True}, {"mcp-param-dry": "True"}),
    ],
)
def test_false_parameter_headers_stop_the_call(modern, arguments, headers):
    message = modern.message("tools/call", name="shop__route", arguments=arguments)
    assert refusal_of(modern.post(message, headers)) == (400, -32020)


def test_a_listener_is_acknowledged_and_hears_of_changes_under_its_id(modern, echo_server):
    modern.call("shop__echo")
    listen = modern.message("subscriptions/listen", notifications={"toolsListChanged": True})
    with modern.stream(listen) as messages:
        assert next(messages)["params"]["notifications"] == {"toolsListChanged": True}
        add_a_tool(echo_server)
        news = next(messages)
    assert news["method"] == "notifications/tools/list_changed"
    assert news["params"]["_meta"] == {META + "subscriptionId": listen["id"]}


def test_a_listener_that_takes_no_stream_is_refused_and_not_left_waiting(modern):
    listen = modern.message("subscriptions/listen", notifications={})
    modern.http.timeout = 3
    assert modern.post(listen, {"accept": "application/json"}).status_code == 406
