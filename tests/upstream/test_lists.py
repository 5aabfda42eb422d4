"""Lists come from memory, and follow the server."""

import threading
from contextlib import contextmanager

import pytest

from tests.support.gateway import eventually
from tests.support.mock import Fault
from tests.support.rig import LINKS, hang_up
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of

CHANGED = "notifications/tools/list_changed"


@pytest.fixture(scope="module")
def rig(shared_rig):
    rig = shared_rig
    for name, link in LINKS.items():
        rig.add(name, *link)
    for name in ("quiet", "restless", "flaky", "private"):
        rig.add(name, "stdio")
    rig.add("reaped", "stdio", isolation="shared", idle_timeout="200ms")
    rig.add("cut-off", revisions=[MODERN])
    rig.add("late").stop()
    stuck = rig.add("stuck", timeout="300ms")
    stuck.release = threading.Event()
    stuck.on("tools/list")(lambda request: stuck.release.wait() and {"tools": stuck.lists["tools"]})
    rig.callback(stuck.release.set)
    return rig.start()


@contextmanager
def watching(rig, name, revision=MODERN, user="alice"):
    """The news that a client of one server hears, once it has listed the tools."""
    with WireClient(rig.gateway, revision, user=user, path=f"/servers/{name}/mcp") as client:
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


def test_a_server_that_is_slow_to_list_is_shown_so_and_told_of_when_it_has(rig):
    assert "stuck: failed: it has yet to list its tools" in rig.gateway.log
    assert rig.tools("quiet") >= {"who"}
    assert "has yet to list its tools" in rig.refusal("stuck")
    with watching(rig, "stuck") as news:
        rig["stuck"].release.set()
        assert next(news) == CHANGED
    assert rig.tools("stuck") == {"who", "act"}
    rig.gateway.await_log("stuck: ready, 2 tools")


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", LINKS)
def test_a_change_is_fetched_and_then_told(rig, name, revision):
    with watching(rig, name, revision) as news:
        eventually(lambda: is_heard(rig[name]))
        grow(rig[name], f"new-{revision}")
        rig[name].announce(CHANGED)
        assert next(news) == CHANGED
    assert f"new-{revision}" in rig.tools(name)


def test_listing_does_not_ask_the_server_each_time(rig):
    before = len(rig["quiet"].received("tools/list"))
    for _ in range(20):
        rig.tools("quiet")
    assert len(rig["quiet"].received("tools/list")) <= before + 2


def test_a_tool_that_was_added_without_a_word_can_be_called(rig):
    grow(rig["quiet"], "unannounced")
    eventually(lambda: "result" in rig.client().request("tools/call", name="quiet__unannounced"))


def test_a_burst_of_changes_costs_few_fetches(rig):
    def act(request):
        grow(rig["restless"], "last")
        request.write(b'{"jsonrpc": "2.0", "method": "%b"}\n' % CHANGED.encode() * 150)
        return "done"

    before = len(rig["restless"].received("tools/list"))
    rig.act("restless", act)
    assert text_of(rig.client().call("restless__last")) == "last"
    assert len(rig["restless"].received("tools/list")) <= before + 5


def test_the_last_good_list_is_kept_when_a_refresh_fails(rig):
    flaky = rig["flaky"]
    good = flaky.handlers["tools/list"]

    @flaky.on("tools/list")
    def refuse(request):
        raise Fault(-32603, "database is locked")

    flaky.announce(CHANGED)
    rig.gateway.await_log("flaky: failed: it refused tools/list: database is locked")
    assert rig.tools("flaky") == {"who", "act"}
    flaky.on("tools/list")(good)
    flaky.announce(CHANGED)
    rig.await_state("flaky", "ready")


def test_what_one_users_process_comes_to_list_is_shown_to_no_other(rig):
    def act(request):
        mine = {"name": "mine", "inputSchema": {"type": "object"}}
        rig["private"].on("tools/list")(lambda asked: {"tools": [mine] if asked.peer is request.peer else []})
        request.notify(CHANGED)
        return "done"

    rig.act("private", act)
    assert rig.tools("private", "alice") == {"mine"}
    assert "mine" not in rig.tools("private", "bob")


def test_clients_are_told_when_a_process_that_was_reaped_comes_back_with_other_tools(rig):
    eventually(lambda: not any(peer.is_open for peer in rig["reaped"].peers))
    with watching(rig, "reaped", LEGACY, "bob") as news:
        grow(rig["reaped"], "upgraded")
        rig.who("reaped", "alice")
        assert next(news) == CHANGED
    assert "upgraded" in rig.tools("reaped", "bob")


def test_a_change_that_was_missed_while_a_listen_stream_was_down_is_told(rig):
    with watching(rig, "cut-off") as news:
        (listen,) = eventually(lambda: rig["cut-off"].listens)
        grow(rig["cut-off"], "missed")
        hang_up(listen)
        assert next(news) == CHANGED
    assert "missed" in rig.tools("cut-off")
    eventually(lambda: len(rig["cut-off"].listens) == 2)


def test_clients_are_told_of_a_server_that_comes_up_late(rig):
    assert "connection refused" in rig.refusal("late")
    with watching(rig, "late", LEGACY) as news:
        rig.restart("late")
        rig.tools("late")
        assert next(news) == CHANGED
    assert rig.tools("late") == {"who", "act"}
    assert rig.state("late") == "ready"
