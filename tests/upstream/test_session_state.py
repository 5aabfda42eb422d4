"""A session over HTTP keeps its servers' state, has its own roots, and is told when state is lost."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually
from tests.support.harness import hang, outcome
from tests.support.peers import npm_server
from tests.support.questions import call_answering
from tests.support.stateful import StatefulServer, details
from tests.support.wire import LEGACY, MODERN, WireClient, text_of


@pytest.fixture
def db(tmp_path):
    return StatefulServer(tmp_path / "db")


def on_staging(gateway, revision=LEGACY, **options):
    client = WireClient(gateway, revision, **options)
    return client, details(client.call("db__use", {"name": "staging"}))["pid"]


def pass_time(gateway, seconds):
    gateway.advance(seconds)
    gateway.advance(10)


def test_state_lasts_as_long_as_the_session(serve, db):
    gateway = serve({"db": db.entry(idle_timeout="1m")}, clock=True)
    client, pid = on_staging(gateway)
    pass_time(gateway, 3600)
    assert details(client.call("db__truncate"))["database"] == "staging"
    client.http.delete("/mcp", headers=client.headers())
    pass_time(gateway, 60)
    eventually(lambda: pid not in db.running)


def test_a_session_that_has_dropped_its_stream_loses_an_idle_process_and_is_told(serve, db):
    gateway = serve({"db": db.entry(idle_timeout="1m")}, clock=True)
    client, pid = on_staging(gateway)
    with client.stream():
        pass_time(gateway, 600)
        assert pid in db.running
    eventually(lambda: pass_time(gateway, 60) or pid not in db.running)
    refused = client.call("db__truncate")
    assert outcome(refused) == ("state_lost", False) and "while it was idle" in text_of(refused)


@pytest.mark.parametrize("loss", ["crash", "reload"])
def test_after_a_loss_a_read_says_so_and_the_next_act_is_refused_once(serve, db, loss):
    gateway = serve({"db": db.entry()})
    client, pid = on_staging(gateway)
    if loss == "crash":
        os.kill(pid, signal.SIGKILL)
    else:
        gateway.reload({"db": db.entry("another")})
    eventually(lambda: pid not in db.running and db.running)
    read = client.call("db__get_details")
    assert details(read)["database"] == "prod" and "fresh start" in read["content"][-1]["text"]
    assert outcome(client.call("db__truncate")) == ("state_lost", False)
    assert len(client.call("db__truncate")["content"]) == 1
    assert [record["outcome"] for record in gateway.audit()].count("state_lost") == 1


def test_calls_that_are_sent_together_after_a_loss_are_all_refused(serve, db):
    client, pid = on_staging(serve({"db": db.entry()}))
    db.change(delay=1)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(db.started) > db.started.index(pid) + 1)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(client.call, ["db__truncate"] * 3))
    assert [outcome(result)[0] for result in results] == ["state_lost"] * 3


def test_a_session_that_had_not_called_the_lost_process_is_not_refused(serve, db):
    gateway = serve({"db": db.entry()})
    _, pid = on_staging(gateway)
    other = WireClient(gateway, LEGACY)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pid not in db.running and db.running)
    assert details(other.call("db__truncate"))["pid"] != pid


@pytest.mark.parametrize(("name", "is_told"), [("codex-mcp-client", True), ("a script", False)])
def test_a_stateless_app_is_told_of_a_loss_and_a_stateless_program_expects_no_state(serve, db, name, is_told):
    gateway = serve({"db": db.entry(idle_timeout="1m")}, clock=True)
    client, pid = on_staging(gateway, MODERN, name=name)
    eventually(lambda: pass_time(gateway, 60) or pid not in db.running)
    assert bool(client.call("db__truncate").get("isError")) is is_told
    assert details(client.call("db__truncate"))["database"] == "prod"


@pytest.mark.parametrize("isolation", ["client", "user"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_callers_with_one_key_and_other_roots_write_their_own_files(serve, tmp_path, revision, isolation):
    program, *arguments = npm_server("filesystem")
    entry = {"command": program, "args": arguments, "isolation": isolation}
    gateway = serve({"files": entry}, guard={"mode": "observe"})
    clients = {name: WireClient(gateway, revision, capabilities={"roots": {}}) for name in "ab"}
    for name in "abab":
        (tmp_path / name).mkdir(exist_ok=True)
        roots = {"roots": [{"uri": (tmp_path / name).as_uri()}]}
        written = {"path": "config.txt", "content": name}
        response = call_answering(clients[name], "files__write_file", lambda _, roots=roots: roots, written)
        assert not response["result"].get("isError"), response
    assert [(tmp_path / name / "config.txt").read_text() for name in "ab"] == ["a", "b"]


def test_a_session_with_roots_has_a_process_that_ends_with_it(serve, db):
    gateway = serve({"db": db.entry()})
    (first, pid), (_, other_pid) = (on_staging(gateway, capabilities={"roots": {}}) for _ in range(2))
    first.http.delete("/mcp", headers=first.headers())
    eventually(lambda: db.running == [other_pid] != [pid])


@pytest.mark.parametrize(
    ("name", "options", "limit"), [("a script", {}, 60), ("gemini-cli", {}, 1800), ("gemini-cli", {"timeout": 90}, 90)]
)
def test_a_silent_call_may_take_as_long_as_an_app_would_wait(own_harness, name, options, limit):
    server = own_harness.add("slow", "stdio", tools={"act": {"effect": "read"}}, **options)
    server.act = hang
    client = own_harness.start(clock=True).new_client(LEGACY, name=name)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.call, "slow__act")
        eventually(lambda: own_harness.acts("slow"))
        own_harness.gateway.advance(limit + 1)
        assert f"did not answer within {limit} s" in text_of(call.result())
