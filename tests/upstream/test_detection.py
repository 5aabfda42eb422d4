"""Finding out what a server speaks, and saying why when it speaks nothing."""

import threading

import pytest

from tests.support.mock import NO_ANSWER, Fault
from tests.support.rig import hang, hang_up, on_method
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
def rig(shared_rig):
    rig = shared_rig
    for name, (transport, handler) in ON_DISCOVER.items():
        patience = {"start_timeout": "4s"} if name == "http-silent" else {}
        rig.add(name, transport, **patience).on(DISCOVER)(handler)
    for status in STATUSES:
        rig.add(f"status-{status}").intercept = on_method(
            DISCOVER, lambda http, status=status: http.reply(status, b"<html>")
        )
    for transport in ("stdio", "http"):
        rig.add(f"dual-{transport}", transport, [MODERN, LEGACY])
    rig.add("slow", "stdio", [MODERN, LEGACY], shell='sleep 1.5; exec "$@"')
    insist_on_an_old_revision(rig.add("picky", revisions=["2025-03-26"]))
    busy = [429]
    rig.add("was-busy", revisions=[MODERN, LEGACY]).intercept = on_method(
        DISCOVER, lambda http: busy and http.reply(busy.pop())
    )
    rig.add("older", revisions=["2025-06-18"])
    rig.add("no-get").intercept = lambda http: http.command == "GET" and http.reply(405)
    rig.add("streams-all", start_timeout="4s").intercept = on_method("notifications/initialized", hold_open(STREAM))
    rig.add("sse-any-verb", "sse", start_timeout="4s").intercept = lambda http: (
        (http.command, http.path) == ("POST", "/mcp")
        and hold_open(STREAM + b"event: endpoint\ndata: /messages?x\n\n")(http)
    )
    for transport in ("http", "sse"):
        rig.add(f"slash-{transport}", transport).intercept = lambda http: (
            http.path == "/mcp" and http.reply(307, headers={"location": "/mcp/"})
        )

    elsewhere = rig.mock("elsewhere")
    elsewhere.visited = threading.Event()
    elsewhere.intercept = lambda http: elsewhere.visited.set()
    away = elsewhere.entry["url"]
    rig.add("away").intercept = lambda http: http.reply(307, headers={"location": away})
    rig.add("sse-away", "sse").intercept = lambda http: (
        http.command == "GET" and hold_open(STREAM + f"event: endpoint\ndata: {away}\n\n".encode())(http)
    )
    rig.add("loop").intercept = lambda http: http.reply(307, headers={"location": "/mcp"})
    rig.add("moved").intercept = lambda http: http.reply(301, headers={"location": "/new"})
    rig.add("locked").intercept = lambda http: http.reply(401)
    rig.add("nothing").intercept = lambda http: http.reply(404)
    rig.add("web-page").intercept = lambda http: http.reply(200, b"<html>")
    rig.add("not-http").intercept = hold_open(b"SSH-2.0-OpenSSH\r\n")
    rig.add("particular").intercept = lambda http: http.reply(
        400 if http.command == "POST" else 405,
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No tenant header"}},
    )
    rig.add("mute", start_timeout="300ms").intercept = hold_open(b"")
    return rig.start()


@pytest.mark.parametrize("name", [*ON_DISCOVER, *(f"status-{status}" for status in STATUSES)])
def test_a_legacy_server_is_reached_however_it_meets_discovery(rig, name):
    assert rig.state(name) == "ready"
    assert text_of(rig.act(name, lambda request: request.peer.revision)) == LEGACY


@pytest.mark.parametrize("name", ["stdio-exits", "http-silent"])
def test_what_was_found_out_is_remembered_for_the_next_client(rig, name):
    assert rig.who(name, "alice") != rig.who(name, "bob")
    assert len(rig[name].received(DISCOVER)) == 1


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", ["dual-stdio", "dual-http"])
def test_a_server_of_both_eras_is_spoken_to_in_the_callers(rig, name, revision):
    rig.who(name, revision=revision)
    assert rig[name].received()[-1].is_modern == (revision == MODERN)


def test_one_refusal_for_load_does_not_decide_a_servers_era(rig):
    rig.who("was-busy")
    assert rig["was-busy"].received()[-1].is_modern


def test_a_slow_starter_is_not_taken_for_a_silent_legacy_server(rig):
    assert f"slow: ready, 2 tools (MCP {MODERN})" in rig.gateway.log
    assert not rig["slow"].received("initialize")


def test_the_revision_that_the_server_chose_is_sent_from_then_on(rig):
    rig.who("older")
    assert rig["older"].received()[-1].headers["mcp-protocol-version"] == "2025-06-18"


def test_a_server_that_refuses_newer_revisions_is_offered_older_ones(rig):
    assert text_of(rig.act("picky", lambda request: request.peer.revision)) == "2025-03-26"


@pytest.mark.parametrize("name", ["no-get", "streams-all", "sse-any-verb", "slash-http", "slash-sse"])
def test_a_server_with_odd_http_habits_works(rig, name):
    assert rig.state(name) == "ready"
    assert rig.who(name) == rig[name].peers[-1].id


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
def test_a_server_that_cannot_be_used_fails_with_the_reason(rig, name, why):
    assert rig.state(name) == "failed"
    assert why in rig.refusal(name)


@pytest.mark.parametrize("name", ["away", "sse-away"])
def test_a_server_cannot_send_the_gateway_to_another_origin(rig, name):
    rig.refusal(name)
    assert not rig["elsewhere"].visited.is_set()


def test_a_server_that_wanted_credentials_is_used_once_it_takes_them(rig):
    rig["locked"].intercept = None
    rig.await_answer("locked")
    rig.await_state("locked", "ready")
