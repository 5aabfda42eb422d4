import json
from contextlib import suppress

import pytest

from tests.endpoint.echo_server import raw_connection, raw_post, read_until, refusal_of
from tests.support.wire import text_of


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"{} {}", b'{"a": NaN}', b'"\xff"', b'["\\ud83d", NaN]', "{}".encode("utf-16")],
)
def test_what_is_not_json_is_a_parse_error(modern, body):
    assert refusal_of(modern.post(body)) == (400, -32700)


@pytest.mark.parametrize(
    "change",
    [{"jsonrpc": "1.0"}, {"method": 7}, {"id": None}, {"id": 1.5}, {"id": True}, {"params": [1]}],
)
def test_what_is_not_json_rpc_is_an_invalid_request(legacy, change):
    response = legacy.post(legacy.message("ping") | {"id": "mine"} | change)
    assert refusal_of(response) == (400, -32600)
    assert response.json().get("id") == (None if "id" in change else "mine")


@pytest.mark.parametrize(("depth", "status"), [(190, 200), (201, 400), (200_000, 400)])
def test_nesting_is_refused_only_beyond_its_limit(legacy, depth, status):
    message = json.dumps(legacy.message("tools/call", name="shop__echo", arguments={"a": "HERE"}))
    response = legacy.post(message.replace('"HERE"', "[" * depth + "]" * depth).encode())
    assert response.status_code == status
    assert ("200 levels" in response.text) == (status == 400)


def test_a_message_just_under_the_limit_passes(modern):
    arguments = {"a": "x" * 990_000}
    assert json.loads(text_of(modern.call("shop__echo", arguments))) == arguments


def test_a_body_declared_too_large_is_refused_before_it_is_sent(gateway, modern):
    head, _ = raw_post(modern, {}, {"content-length": 10**12, "expect": "100-continue"})
    with raw_connection(gateway) as connection:
        connection.sendall(head)
        assert read_until(connection, b"limits.max_message").startswith(b"HTTP/1.1 413")


def test_a_body_of_undeclared_length_is_refused_once_it_is_too_large(modern):
    chunks = (b" " * 100_000 for _ in range(30))
    assert modern.http.post("/mcp", content=chunks, headers=modern.headers()).status_code == 413
    assert modern.tools()


@pytest.mark.parametrize("place", ["headers", "trailers"])
def test_endless_headers_are_cut_off(gateway, modern, place):
    head, _ = raw_post(modern, {}, {"content-length": None, "transfer-encoding": "chunked"})
    start = head[:-2] if place == "headers" else head + b"2\r\n{}\r\n0\r\n"
    with raw_connection(gateway) as connection, suppress(ConnectionError):
        connection.settimeout(3)
        connection.sendall(start + b"x-filler: " + b"x" * 1_000_000)
        assert connection.recv(1000).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    "request_",
    [b"\x16\x03\x01 not HTTP\r\n\r\n", b"CONNECT /mcp HTTP/1.1\r\nhost: localhost\r\n\r\n"],
)
def test_what_is_not_a_plain_http_request_gets_400(gateway, request_):
    with raw_connection(gateway) as connection:
        connection.sendall(request_)
        assert connection.recv(1000).startswith(b"HTTP/1.1 400")


def test_an_offer_to_upgrade_to_http2_is_ignored_and_the_body_is_read(gateway, modern):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAE"}
    head, body = raw_post(modern, modern.message("tools/call", name="shop__echo"), offer)
    with raw_connection(gateway) as connection:
        for pieces in ([head + body], [head[:30], head[30:], body]):
            for piece in pieces:
                connection.sendall(piece)
            assert read_until(connection, b"jsonrpc").startswith(b"HTTP/1.1 200")


def test_a_request_that_is_cut_short_is_not_run(gateway, modern, echo_server):
    message = modern.message("tools/call", name="shop__echo", arguments={"cut": "short"})
    with raw_connection(gateway) as connection:
        connection.sendall(b"".join(raw_post(modern, message, {"content-length": 5000})))
    modern.call("shop__echo")
    assert {"cut": "short"} not in [request.arguments for request in echo_server.received()]


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("content-type", "text/plain", 415),
        ("content-type", None, 415),
        ("content-type", "Application/JSON; charset=utf-8", 200),
        ("accept", "text/html", 406),
        ("accept", "application/json", 200),
        ("accept", "*/*", 200),
    ],
)
def test_media_types_are_checked_as_loosely_as_is_safe(modern, header, value, status):
    assert modern.post(modern.message("tools/list"), {header: value}).status_code == status


@pytest.mark.parametrize("path", ["/", "/sse", "/servers/absent/mcp"])
def test_an_unknown_path_names_the_endpoints(modern, path):
    response = modern.http.post(path)
    assert response.status_code == 404
    assert "/servers/NAME/mcp" in response.text


@pytest.mark.parametrize("path", ["/mcp/", "/mcp?client=editor"])
def test_a_trailing_slash_or_a_query_does_no_harm(modern, path):
    modern.path = path
    assert "shop__echo" in modern.tools()
