"""Lists come from memory, and follow the server."""

import threading
from contextlib import contextmanager

import pytest

from tests.support.gateway import eventually
from tests.support.harness import LINKS, hang_up
from tests.support.mock import Fault
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of

CHANGED = "notifications/tools/list_changed"


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness = shared_harness
    for name, link in LINKS.items():
        harness.add(name, *link)
    for name in ("quiet", "restless", "flaky", "private"):
        harness.add(name, "stdio")
    harness.add("reaped", "stdio", isolation="shared", idle_timeout="200ms")
    harness.add("cut-off", revisions=[MODERN])
    harness.add("late").stop()
    stuck = harness.add("stuck", timeout="300ms")
    stuck.release = threading.Event()
    stuck.on("tools/list")(lambda request: stuck.release.wait() and {"tools": stuck.lists["tools"]})
    harness.callback(stuck.release.set)
    return harness.start()


@contextmanager
def watching(harness, name, revision=MODERN, user="alice"):
    """The news that a client of one server hears, once it has listed the tools."""
    with WireClient(harness.gateway, revision, user=user, path=f"/servers/{name}/mcp") as client:
        client.tools()
        listen = client.message("subscriptions/listen", notifications={"toolsListChanged": True})
        with client.stream(listen if revision == MODERN else None) as messages:
            if revision == MODERN:
                next(messages)
            yield (message["method"] for message in messages)


def is_heard(mock):
    if mock.transport == "stdio" and MODERN in mock.revisions:
        return mock.peers[-1] in [listen.peer for listen in mock.listens]
    return mock.listens or mock.peers[-1].channel


def grow(mock, name):
    mock.tool(name)(lambda request: name)


def test_a_server_that_is_slow_to_list_is_shown_so_and_told_of_when_it_has(harness):
    assert "stuck: failed: it has yet to list its tools" in harness.gateway.log
    assert harness.tools("quiet") >= {"who"}
    assert "has yet to list its tools" in harness.refusal("stuck")
    with watching(harness, "stuck") as news:
        harness["stuck"].release.set()
        assert next(news) == CHANGED
    assert harness.tools("stuck") == {"who", "act"}
    harness.gateway.await_log("stuck: ready, 2 tools")


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", LINKS)
def test_a_change_is_fetched_and_then_told(harness, name, revision):
    with watching(harness, name, revision) as news:
        eventually(lambda: is_heard(harness[name]))
        grow(harness[name], f"new-{revision}")
        harness[name].announce(CHANGED)
        assert next(news) == CHANGED
    assert f"new-{revision}" in harness.tools(name)


def test_listing_does_not_ask_the_server_each_time(harness):
    before = len(harness["quiet"].received("tools/list"))
    for _ in range(20):
        harness.tools("quiet")
    assert len(harness["quiet"].received("tools/list")) <= before + 2


def test_a_tool_that_was_added_without_a_word_can_be_called(harness):
    grow(harness["quiet"], "unannounced")
    eventually(lambda: "result" in harness.client().request("tools/call", name="quiet__unannounced"))


def test_a_burst_of_changes_costs_few_fetches(harness):
    def act(request):
        grow(harness["restless"], "last")
        request.write(b'{"jsonrpc": "2.0", "method": "%b"}\n' % CHANGED.encode() * 150)
        return "done"

    before = len(harness["restless"].received("tools/list"))
    harness.act("restless", act)
    assert text_of(harness.client().call("restless__last")) == "last"
    assert len(harness["restless"].received("tools/list")) <= before + 5


def test_the_last_good_list_is_kept_when_a_refresh_fails(harness):
    flaky = harness["flaky"]
    good = flaky.handlers["tools/list"]

    @flaky.on("tools/list")
    def refuse(request):
        raise Fault(-32603, "database is locked")

    flaky.announce(CHANGED)
    harness.gateway.await_log("flaky: failed: it refused tools/list: database is locked")
    assert harness.tools("flaky") == {"who", "act"}
    flaky.on("tools/list")(good)
    flaky.announce(CHANGED)
    harness.await_state("flaky", "ready")


def test_what_one_users_process_comes_to_list_is_shown_to_no_other(harness):
    def act(request):
        mine = {"name": "mine", "inputSchema": {"type": "object"}}
        harness["private"].on("tools/list")(lambda asked: {"tools": [mine] if asked.peer is request.peer else []})
        request.notify(CHANGED)
        return "done"

    harness.act("private", act)
    assert harness.tools("private", "alice") == {"mine"}
    assert "mine" not in harness.tools("private", "bob")


def test_clients_are_told_when_a_process_that_was_reaped_comes_back_with_other_tools(harness):
    eventually(lambda: not any(peer.is_open for peer in harness["reaped"].peers))
    with watching(harness, "reaped", LEGACY, "bob") as news:
        grow(harness["reaped"], "upgraded")
        harness.who("reaped", "alice")
        assert next(news) == CHANGED
    assert "upgraded" in harness.tools("reaped", "bob")


def test_a_change_that_was_missed_while_a_listen_stream_was_down_is_told(harness):
    with watching(harness, "cut-off") as news:
        (listen,) = eventually(lambda: harness["cut-off"].listens)
        grow(harness["cut-off"], "missed")
        hang_up(listen)
        assert next(news) == CHANGED
    assert "missed" in harness.tools("cut-off")
    eventually(lambda: len(harness["cut-off"].listens) == 2)


def test_clients_are_told_of_a_server_that_comes_up_late(harness):
    assert "connection refused" in harness.refusal("late")
    with watching(harness, "late", LEGACY) as news:
        harness.restart("late")
        harness.tools("late")
        assert next(news) == CHANGED
    assert harness.tools("late") == {"who", "act"}
    assert harness.state("late") == "ready"


def test_a_process_may_spend_its_time_to_start_on_its_first_tool_list(own_harness):
    slow, asked, release = own_harness.add("slow", "stdio"), threading.Event(), threading.Event()
    slow.on("tools/list")(lambda request: asked.set() or (release.wait() and {"tools": slow.lists["tools"]}))
    slow.lists["prompts"] = [{"name": "greet"}]
    own_harness.callback(release.set)
    gateway = own_harness.start(ready=False, clock=True).gateway
    asked.wait()
    gateway.advance(100)
    release.set()
    client = own_harness.client()
    eventually(lambda: client.tools() and client.result("prompts/list")["prompts"])
    assert "failed: it did not answer" not in gateway.log
