"""What goes wrong between an HTTP request and its answer. A call that may have run runs once."""

import pytest

from tests.support.gateway import eventually
from tests.support.harness import LINKS, answer_to, hang_up, on_method, outcome
from tests.support.mock import NO_ANSWER
from tests.support.wire import LEGACY, MODERN, text_of

REMOTE = ["http-legacy", "http-modern", "sse"]
STREAMABLE = REMOTE[:2]
LIMIT = 100_000


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name in REMOTE:
        shared_harness.add(name, *LINKS[name])
        shared_harness.add(f"returning-{name}", *LINKS[name])
    shared_harness.add("upgraded", revisions=[LEGACY])
    shared_harness.add("downgraded", revisions=[MODERN])
    shared_harness.add("forgetful").intercept = lambda http: "mcp-session-id" in http.headers and http.reply(404)
    return shared_harness.start(limits={"max_message": LIMIT})


@pytest.fixture(autouse=True)
def _behave_again(harness):
    yield
    for name in REMOTE:
        harness[name].intercept = None


def reply_with(status, body=b""):
    return lambda request: request.http.reply(status, body, {"connection": "close"}) and NO_ANSWER


def write_raw(data):
    return lambda request: request.channel.write_raw(data) or NO_ANSWER


def error_for(message, code, text):
    return {"jsonrpc": "2.0", "id": message.get("id"), "error": {"code": code, "message": text}}


BROKEN = {
    "hangs up": hang_up,
    "hangs up after progress": lambda request: request.progress(1) or NO_ANSWER,
    "500": reply_with(500),
    "502 from a balancer": reply_with(502, b"<html>Bad gateway</html>"),
    "503": reply_with(503),
    "see other": reply_with(303),
    "empty body": reply_with(200),
    "not JSON": reply_with(200, b"<html>"),
    "another id": reply_with(200, {"jsonrpc": "2.0", "id": "other", "result": {}}),
    "half a body": write_raw(b'HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"jsonrpc"'),
    "endless headers": write_raw(b"HTTP/1.1 200 OK\r\nx: " + b"x" * 600_000),
    "too large a body": lambda request: "x" * LIMIT,
    "too large an event": lambda request: request.progress(1) or "x" * LIMIT,
}


@pytest.mark.parametrize("fault", BROKEN)
@pytest.mark.parametrize("name", STREAMABLE)
def test_a_broken_answer_fails_the_call_which_is_not_sent_again(harness, name, fault):
    before = len(harness.acts(name))
    assert outcome(harness.act(name, BROKEN[fault])) == ("server_failed", True)
    harness.who(name)
    assert len(harness.acts(name)) == before + 1


def test_a_call_whose_old_sse_stream_is_cut_is_not_sent_again(harness):
    before = len(harness.acts("sse"))
    assert outcome(harness.act("sse", hang_up)) == ("server_failed", True)
    harness.who("sse")
    assert len(harness.acts("sse")) == before + 1


@pytest.mark.parametrize(
    ("status", "code", "text"),
    [
        (404, -32000, "No such order"),
        (404, -32001, "Session not found"),
        (400, -32000, "Invalid session id for that browser"),
        (400, -32603, "Unknown session"),
    ],
)
@pytest.mark.parametrize("name", STREAMABLE)
def test_a_tools_own_error_is_never_taken_for_a_lost_session(harness, name, status, code, text):
    before = len(harness.acts(name))
    harness[name].act = lambda call: reply_with(status, error_for(call.message, code, text))(call)
    assert harness.client().error("tools/call", name=f"{name}__act")["message"] == text
    assert len(harness.acts(name)) == before + 1


@pytest.mark.parametrize("name", STREAMABLE)
def test_nor_is_a_bare_400_that_speaks_of_a_session(harness, name):
    before = len(harness.acts(name))
    result = harness.act(name, reply_with(400, {"error": "paid, but the session_id has expired"}))
    assert outcome(result) == ("server_failed", True)
    assert len(harness.acts(name)) == before + 1


@pytest.mark.parametrize("name", ["http-legacy", "sse"])
def test_a_lost_session_is_opened_again_and_the_call_runs_once(harness, name):
    lost, before = harness.who(name), len(harness[name].received())
    harness[name].peers[-1].is_open = False
    assert harness.who(name) != lost
    assert len(harness[name].received()) == before + 1


@pytest.mark.parametrize("echoes_the_id", [False, True])
def test_a_lost_session_is_recognised_behind_a_400(harness, echoes_the_id):
    lost = harness.who("http-legacy")

    def refuse(http):
        message = http.message if echoes_the_id else {}
        error = error_for(message, -32000, "Bad Request: No valid session ID provided")
        return http.headers.get("mcp-session-id") == lost and http.reply(400, error)

    harness["http-legacy"].intercept = refuse
    assert harness.who("http-legacy") != lost


def test_a_server_that_loses_every_session_is_shown_as_failed(harness):
    harness.await_state("forgetful", "failed")
    assert "session" in harness.refusal("forgetful")


@pytest.mark.parametrize("status", [401, 403, 429])
@pytest.mark.parametrize("name", REMOTE)
def test_a_call_that_is_turned_away_fails_alone(harness, name, status):
    harness[name].intercept = on_method("tools/call", lambda http: http.reply(status))
    result = harness.client().call(f"{name}__who")
    assert outcome(result) == ("server_failed", False)
    assert f"HTTP {status}" in text_of(result)
    harness[name].intercept = None
    harness.who(name)


def test_a_stream_that_is_cut_is_resumed_and_the_call_not_repeated(harness):
    def act(request):
        request.channel.begin()
        request.channel.write_raw(b"id: 41\nretry: 10\ndata:\n\n")
        return NO_ANSWER

    def resume(http):
        if http.headers.get("last-event-id") == "41":
            event = b"data: %b\n\n" % answer_to(harness.acts("http-legacy")[-1], "resumed")
            return http.reply(200, event, {"content-type": "text/event-stream"})
        return False

    before = len(harness.acts("http-legacy"))
    harness["http-legacy"].intercept = resume
    assert text_of(harness.act("http-legacy", act)) == "resumed"
    assert len(harness.acts("http-legacy")) == before + 1


@pytest.mark.parametrize(
    "framing",
    [
        b"HTTP/1.0 200 OK\r\n\r\n%b",
        b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nconnection: close\r\n\r\n%b",
        b"HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream; charset=utf-8\r\n\r\ndata:%b",
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: hi\n\ndata: %b\r\n\r\n",
    ],
)
def test_an_answer_is_read_in_any_framing(harness, framing):
    def act(request):
        return write_raw(framing % answer_to(request, "read"))(request)

    assert text_of(harness.act("http-modern", act)) == "read"


def test_a_temporary_redirect_holds_for_one_request(harness):
    for detour in range(5):
        harness["http-modern"].intercept = lambda http, path=f"/detour-{detour}": (
            http.path != path and http.reply(307, headers={"location": path})
        )
        harness.who("http-modern")
    harness["http-modern"].intercept = None
    harness.who("http-modern")
    assert harness["http-modern"].received()[-1].http.path == "/mcp"


@pytest.mark.parametrize("link", REMOTE)
def test_a_server_that_goes_away_costs_its_own_calls_until_it_returns(harness, link):
    name = f"returning-{link}"
    harness.who(name)
    harness[name].stop()
    eventually(lambda: outcome(harness.client().call(f"{name}__who"))[0] == "server_unavailable")
    assert "connection refused" in harness.refusal(name)
    assert harness.state(name) == "failed"
    assert harness.tools(name) == {"who", "act"}
    harness.who(link)
    harness.restart(name)
    harness.who(name)
    harness.await_state(name, "ready")


def test_a_server_that_comes_back_modern_is_found_out_again(harness):
    harness.who("upgraded")
    harness["upgraded"].stop()
    harness.restart("upgraded", [MODERN])
    harness.who("upgraded")
    assert harness["upgraded"].received()[-1].is_modern


def test_a_server_that_comes_back_with_sessions_is_no_longer_shared(harness):
    for user in ("alice", "bob"):
        harness.who("downgraded", user)
    harness["downgraded"].stop()
    harness.restart("downgraded", [LEGACY]).intercept = lambda http: (
        http.headers.get("mcp-protocol-version") == MODERN
        and http.reply(400, error_for({}, -32000, "Bad Request: Missing session ID"))
    )
    assert harness.who("downgraded", "alice") != harness.who("downgraded", "bob")
