"""Finding out what a server speaks, and saying why when it speaks nothing."""

import threading

import pytest

from tests.support.harness import hang, hang_up, on_method
from tests.support.mock import NO_ANSWER, Fault
from tests.support.wire import ERAS, LEGACY, MODERN, text_of

DISCOVER = "server/discover"
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"


def refuse(code):
    def handler(request):
        raise Fault(code)

    return handler


def hold_open(first_bytes):
    def reply(http):
        http.wfile.write(first_bytes)
        http.close_connection = True
        http.connection.recv(1)
        return True

    return reply


def insist_on_an_old_revision(mock):
    initialize = mock.handlers["initialize"]

    @mock.on("initialize")
    def picky(request):
        if request.params["protocolVersion"] != "2025-03-26":
            raise Fault(-32602, "Unsupported protocol version")
        return initialize(request)


ON_DISCOVER = {
    "stdio-silent": ("stdio", lambda request: NO_ANSWER),
    "stdio-exits": ("stdio", hang_up),
    "stdio-odd-code": ("stdio", refuse(-32602)),
    "stdio-empty": ("stdio", lambda request: {}),
    "http-silent": ("http", hang),
    "http-hangs-up": ("http", hang_up),
    "http-odd-code": ("http", refuse(-32000)),
    "http-empty": ("http", lambda request: {}),
}
STATUSES = (202, 400, 404, 422, 500)


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness = shared_harness
    for name, (transport, handler) in ON_DISCOVER.items():
        patience = {"start_timeout": "4s"} if name == "http-silent" else {}
        harness.add(name, transport, **patience).on(DISCOVER)(handler)
    for status in STATUSES:
        harness.add(f"status-{status}").intercept = on_method(
            DISCOVER, lambda http, status=status: http.reply(status, b"<html>")
        )
    for transport in ("stdio", "http"):
        harness.add(f"dual-{transport}", transport, [MODERN, LEGACY])
    harness.add("slow", "stdio", [MODERN, LEGACY], shell='sleep 1.5; exec "$@"')
    insist_on_an_old_revision(harness.add("picky", revisions=["2025-03-26"]))
    busy = [429]
    harness.add("was-busy", revisions=[MODERN, LEGACY]).intercept = on_method(
        DISCOVER, lambda http: busy and http.reply(busy.pop())
    )
    harness.add("older", revisions=["2025-06-18"])
    harness.add("no-get").intercept = lambda http: http.command == "GET" and http.reply(405)
    harness.add("streams-all", start_timeout="4s").intercept = on_method("notifications/initialized", hold_open(STREAM))
    harness.add("sse-any-verb", "sse", start_timeout="4s").intercept = lambda http: (
        (http.command, http.path) == ("POST", "/mcp")
        and hold_open(STREAM + b"event: endpoint\ndata: /messages?x\n\n")(http)
    )
    for transport in ("http", "sse"):
        harness.add(f"slash-{transport}", transport).intercept = lambda http: (
            http.path == "/mcp" and http.reply(307, headers={"location": "/mcp/"})
        )

    elsewhere = harness.mock("elsewhere")
    elsewhere.visited = threading.Event()
    elsewhere.intercept = lambda http: elsewhere.visited.set()
    away = elsewhere.entry["url"]
    harness.add("away").intercept = lambda http: http.reply(307, headers={"location": away})
    harness.add("sse-away", "sse").intercept = lambda http: (
        http.command == "GET" and hold_open(STREAM + f"event: endpoint\ndata: {away}\n\n".encode())(http)
    )
    harness.add("loop").intercept = lambda http: http.reply(307, headers={"location": "/mcp"})
    harness.add("moved").intercept = lambda http: http.reply(301, headers={"location": "/new"})
    harness.add("locked").intercept = lambda http: http.reply(401)
    harness.add("nothing").intercept = lambda http: http.reply(404)
    harness.add("web-page").intercept = lambda http: http.reply(200, b"<html>")
    harness.add("not-http").intercept = hold_open(b"SSH-2.0-OpenSSH\r\n")
    harness.add("particular").intercept = lambda http: http.reply(
        400 if http.command == "POST" else 405,
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No tenant header"}},
    )
    harness.add("mute", start_timeout="300ms").intercept = hold_open(b"")
    return harness.start()


@pytest.mark.parametrize("name", [*ON_DISCOVER, *(f"status-{status}" for status in STATUSES)])
def test_a_legacy_server_is_reached_however_it_meets_discovery(harness, name):
    assert harness.state(name) == "ready"
    assert text_of(harness.act(name, lambda request: request.peer.revision)) == LEGACY


@pytest.mark.parametrize("name", ["stdio-exits", "http-silent"])
def test_what_was_found_out_is_remembered_for_the_next_client(harness, name):
    assert harness.who(name, "alice") != harness.who(name, "bob")
    assert len(harness[name].received(DISCOVER)) == 1


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", ["dual-stdio", "dual-http"])
def test_a_server_of_both_eras_is_spoken_to_in_the_callers(harness, name, revision):
    harness.who(name, revision=revision)
    assert harness[name].received()[-1].is_modern == (revision == MODERN)


def test_one_refusal_for_load_does_not_decide_a_servers_era(harness):
    harness.who("was-busy")
    assert harness["was-busy"].received()[-1].is_modern


def test_a_slow_starter_is_not_taken_for_a_silent_legacy_server(harness):
    assert f"slow: ready, 2 tools (MCP {MODERN})" in harness.gateway.log
    assert not harness["slow"].received("initialize")


def test_the_revision_that_the_server_chose_is_sent_from_then_on(harness):
    harness.who("older")
    assert harness["older"].received()[-1].headers["mcp-protocol-version"] == "2025-06-18"


def test_a_server_that_refuses_newer_revisions_is_offered_older_ones(harness):
    assert text_of(harness.act("picky", lambda request: request.peer.revision)) == "2025-03-26"


@pytest.mark.parametrize("name", ["no-get", "streams-all", "sse-any-verb", "slash-http", "slash-sse"])
def test_a_server_with_odd_http_habits_works(harness, name):
    assert harness.state(name) == "ready"
    assert harness.who(name) == harness[name].peers[-1].id


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("locked", "HTTP 401: check the credentials"),
        ("nothing", "HTTP 404: its url is no MCP endpoint"),
        ("web-page", "cannot be read"),
        ("not-http", "other than HTTP"),
        ("particular", "No tenant header"),
        ("loop", "final address"),
        ("moved", "final address"),
        ("mute", "did not start within 0.3 s"),
    ],
)
def test_a_server_that_cannot_be_used_fails_with_the_reason(harness, name, why):
    assert harness.state(name) == "failed"
    assert why in harness.refusal(name)


@pytest.mark.parametrize("name", ["away", "sse-away"])
def test_a_server_cannot_send_the_gateway_to_another_origin(harness, name):
    harness.refusal(name)
    assert not harness["elsewhere"].visited.is_set()


def test_a_server_that_wanted_credentials_is_used_once_it_takes_them(harness):
    harness["locked"].intercept = None
    harness.await_answer("locked")
    harness.await_state("locked", "ready")
