"""A session's state holds whichever of two replicas its requests reach, and its loss is never silent."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import (
    InTurn,
    Nginx,
    add_database,
    at,
    client_of,
    is_accepting,
    restarted,
    start_two_replicas,
    state_of,
)
from tests.support.gateway import eventually
from tests.support.harness import LINKS, hang, is_running, outcome
from tests.support.postgres import SECRET
from tests.support.questions import accept, call_answering, form, put, respond
from tests.support.wire import LEGACY, MODERN, text_of
from tidegate.core.wire.codec import canonical
from tidegate.store.secret import Secret

DATABASES = {"db": "stdio-legacy", "modern": "stdio-modern", "remote": "http-legacy", "old": "sse"}
ROOTS = {"roots": {"listChanged": True}}
LOST = "state_lost", False


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name, link in DATABASES.items():
        add_database(shared_harness, name, link).capabilities["logging"] = {}
    shared_harness["db"].capabilities["resources"] = {"subscribe": True}
    for method in ("logging/setLevel", "resources/subscribe", "resources/unsubscribe"):
        shared_harness["db"].on(method)(lambda request: {})
    shared_harness.add("stateless", *LINKS["http-modern"])
    add_database(shared_harness, "brief", "stdio-legacy")
    shared_harness.entries["brief"]["idle_timeout"] = "1s"
    return start_two_replicas(shared_harness)


def session(harness, **options):
    """One session as a client of each replica. Its state is at the first."""
    here = client_of(harness, harness.one, LEGACY, **options)
    there = at(harness, harness.two, here)
    use(here, "staging")
    return here, there


def use(client, name, server="db"):
    assert "isError" not in client.call(f"{server}__use", {"name": name})


def truncated(client, server="db"):
    return text_of(client.call(f"{server}__truncate"))


def next_of(messages, method):
    return next(message for message in messages if message.get("method") == method)


@pytest.mark.parametrize("server", DATABASES)
def test_a_sessions_calls_go_to_the_replica_that_has_its_process(harness, server):
    client = client_of(harness, InTurn(*harness.both), LEGACY)
    use(client, "staging", server)
    assert [truncated(client, server) for _ in range(4)] == ["staging"] * 4


def test_a_stateless_apps_calls_go_to_one_replica_too(harness):
    app = client_of(harness, InTurn(*harness.both), MODERN, user="bob", name="codex-mcp-client")
    use(app, "staging")
    assert [truncated(app) for _ in range(4)] == ["staging"] * 4
    harness["db"].act = lambda request: put(request, form())
    for _ in harness.both:
        assert "typed" in text_of(call_answering(app, "db__act", lambda _: accept(name="typed"))["result"])
        assert truncated(app) == "staging"


def test_a_batch_and_a_servers_own_endpoint_keep_their_state(harness):
    searcher = client_of(harness, InTurn(*harness.both), LEGACY, path="/search/mcp")
    searcher.call("call_tools", {"calls": [{"name": "db__use", "arguments": {"name": "batch"}}]})
    calls = {"calls": [{"name": "stateless__who"}, {"name": "db__truncate"}]}
    assert all("batch" in text_of(searcher.call("call_tools", calls)) for _ in range(2))
    own = client_of(harness, InTurn(*harness.both), LEGACY, path="/servers/db/mcp")
    own.call("use", {"name": "own"})
    assert [text_of(own.call("truncate")) for _ in range(2)] == ["own"] * 2


def test_first_calls_that_reach_both_replicas_at_once_get_one_process(harness):
    for _ in range(5):
        first = client_of(harness, harness.one, LEGACY)
        with ThreadPoolExecutor(6) as threads:
            clients = [at(harness, gateway, first) for gateway in harness.both * 3]
            assert len({*threads.map(lambda client: text_of(client.call("db__who")), clients)}) == 1


def test_two_sessions_of_one_principal_each_keep_their_own_home(harness):
    first, second = session(harness), client_of(harness, harness.two, LEGACY)
    use(second, "test")
    assert [truncated(client) for client in first] == ["staging"] * 2
    assert [truncated(at(harness, gateway, second)) for gateway in harness.both] == ["test"] * 2


def test_progress_questions_and_a_cancellation_cross_between_replicas(harness):
    def report_ask_and_hang(request):
        request.progress(1)
        request.progress(2, message=put(request, form()))
        return hang(request)

    harness["db"].act, (here, there) = report_ask_and_hang, session(harness)
    for answerer, canceller in [(here, there), (there, here)]:
        call = there.message("tools/call", name="db__act", _meta={"progressToken": "mine"})
        with there.stream(call) as messages:
            assert next(messages)["params"] == {"progressToken": "mine", "progress": 1}
            respond(answerer, next(messages), accept(name="typed"))
            assert "typed" in next(messages)["params"]["message"]
            canceller.notify("notifications/cancelled", requestId=call["id"])
            assert list(messages) == [] and harness.acts("db")[-1].cancelled.wait(15)


def test_a_task_runs_at_the_home(harness):
    there = session(harness)[1]
    task = there.call("db__truncate", task={})["task"]
    assert text_of(there.result("tasks/result", taskId=task["taskId"])) == "staging"


@pytest.mark.parametrize("opens_first", [True, False])
def test_the_homes_process_is_heard_and_asks_for_roots_on_a_stream_at_the_other_replica(harness, opens_first):
    here = client_of(harness, harness.one, LEGACY, ROOTS)
    there, mock = at(harness, harness.two, here), harness["db"]
    there.result("logging/setLevel", level="info")
    if not opens_first:
        use(here, "staging")
    with there.stream() as news, ThreadPoolExecutor() as threads:
        use(here, "staging")
        process = mock.received()[-1]
        there.result("resources/subscribe", uri="tidegate://db/note:a")
        process.notify("notifications/message", level="info", data="between calls")
        assert next_of(news, "notifications/message")["params"]["data"] == "between calls"
        process.notify("notifications/resources/updated", uri="note:a")
        assert next_of(news, "notifications/resources/updated")["params"]["uri"] == "tidegate://db/note:a"
        there.notify("notifications/roots/list_changed")
        eventually(lambda: any(one.peer is process.peer for one in mock.received("notifications/roots/list_changed")))
        asked, roots = threads.submit(process.ask, "roots/list"), {"roots": [{"uri": "file:///lib"}]}
        respond(there, next_of(news, "roots/list"), roots)
        assert asked.result()["result"] == roots
    there.http.delete("/mcp", headers=there.headers())
    eventually(lambda: not is_running(process.peer.pid))


def test_a_list_that_the_process_has_changed_is_announced_and_the_same_at_both_replicas(harness, monkeypatch):
    (here, there), mock = session(harness, capabilities=ROOTS), harness["db"]
    process, extra = mock.received()[-1], [{"name": "extra", "inputSchema": {"type": "object"}}]
    monkeypatch.setitem(
        mock.handlers, "tools/list", lambda asked: {"tools": mock.lists["tools"] + extra * (asked.peer is process.peer)}
    )
    with there.stream() as news:
        process.notify("notifications/tools/list_changed")
        next_of(news, "notifications/tools/list_changed")
    assert "db__extra" in there.tools() and there.tools() == here.tools()


def test_a_stream_at_the_other_replica_keeps_an_idle_process(harness):
    here = client_of(harness, harness.one, LEGACY, ROOTS)
    left = client_of(harness, harness.one, LEGACY, ROOTS)
    with here.stream(), at(harness, harness.two, here).stream():
        use(here, "staging", "brief")
        with at(harness, harness.two, left).stream():
            use(left, "test", "brief")
        process = harness["brief"].received()[-1].peer.pid
        eventually(lambda: not is_running(process), within=60)
        assert truncated(here, "brief") == "staging"


def test_an_id_of_the_first_release_is_told_once_that_its_state_is_lost(harness):
    client = client_of(harness, InTurn(*harness.both), LEGACY)
    call = eventually(lambda: client.call("stateless__who") and harness.one.audit()[-1])
    sealer, bound_to = Secret(SECRET).sealer_for("session id 1"), [call["user"], call["client"], [None, None, False]]
    fields = sealer.unseal(client.session, canonical(bound_to))
    assert not any(fields[3:])  # That release would take a true field for `is_app`.
    client.session = sealer.seal(fields[:4], canonical(bound_to))
    assert "isError" not in client.call("stateless__who")
    assert outcome(client.call("db__truncate")) == LOST
    use(client, "staging")
    assert [truncated(client) for _ in range(2)] == ["staging"] * 2


def test_without_the_cache_only_stateful_calls_away_from_home_are_refused_and_nothing_is_lost(harness):
    here, there = session(harness)
    with there.stream() as news:
        harness.valkey.__exit__()
        try:
            eventually(lambda: {*map(state_of, harness.both)} == {(200, "degraded")})
            before = len(harness["db"].received())
            assert outcome(there.call("db__truncate")) == ("server_unavailable", False)
            assert len(harness["db"].received()) == before and truncated(here) == "staging"
            assert "isError" not in there.call("stateless__who") and "db__use" in there.tools()
        finally:
            harness.valkey.__enter__()
        next_of(news, "notifications/tools/list_changed")
    eventually(lambda: {*map(state_of, harness.both)} == {(200, "ready")})
    assert truncated(there) == "staging"


def test_when_the_home_is_killed_each_server_that_was_called_refuses_once(harness):
    here, there = session(harness)
    use(there, "staging", "remote")
    with there.stream() as news, restarted(harness.one, signal.SIGKILL):
        harness.one.process.wait(30)
        assert outcome(refusal := there.call("db__truncate")) == LOST and "replica" in text_of(refusal)
        assert outcome(there.call("remote__truncate")) == LOST
        use(there, "test", "modern")
        use(there, "test")
        next_of(news, "notifications/tools/list_changed")
    assert [truncated(client) for client in (here, there)] == ["test"] * 2


def test_a_frozen_home_gets_a_call_once_and_does_not_act_as_the_home_when_it_wakes(harness):
    here, there = session(harness)
    harness.one.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        try:
            on_waking = threads.submit(truncated, here)
            assert outcome(there.call("db__who", {"say": "frozen"})) == ("server_unavailable", True)
            assert outcome(there.call("db__truncate")) == LOST
            use(there, "test")
        finally:
            harness.one.process.send_signal(signal.SIGCONT)
    assert on_waking.result() == "test" or "was not made" in on_waking.result()
    eventually(lambda: truncated(here) == "test")
    assert sum(one.arguments.get("say") == "frozen" for one in harness["db"].received()) <= 1


def test_a_stopping_home_finishes_forwarded_calls_and_hands_the_session_over(harness):
    there, may_end = session(harness)[1], threading.Event()
    harness["db"].act = lambda request: may_end.wait(30) and "finished"
    acts = len(harness.acts("db"))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(at(harness, harness.two, there).call, "db__act")
        eventually(lambda: len(harness.acts("db")) > acts)
        with restarted(harness.one):
            eventually(lambda: not is_accepting(harness.one.port))
            assert outcome(there.call("db__truncate")) == LOST
            may_end.set()
            assert "finished" in text_of(running.result())


def test_through_a_rolling_restart_under_load_each_call_has_its_state_or_is_refused(harness, tmp_path):
    def load(client):
        losses = 0
        use(client, "staging")
        while not done.wait(0.01):
            if (result := client.call("db__truncate")).get("isError"):
                assert outcome(result) == LOST
                losses += 1
                eventually(lambda: "isError" not in client.call("db__use", {"name": "staging"}))
            else:
                assert text_of(result) == "staging"
        return losses

    done = threading.Event()
    with Nginx(tmp_path, harness.both) as nginx, ThreadPoolExecutor() as threads:
        app = client_of(harness, nginx, MODERN, user="alice-other-app", name="codex-mcp-client")
        loads = [threads.submit(load, one) for one in (client_of(harness, nginx, LEGACY), app)]
        try:
            for gateway in harness.both:
                before = len(harness["db"].received())
                eventually(lambda before=before: len(harness["db"].received()) > before + 20)
                with restarted(gateway):
                    pass
        finally:
            done.set()
        assert all(one.result() in (1, 2) for one in loads)
