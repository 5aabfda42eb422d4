"""Servers that hang or flap, clients that stop reading, and overload, counted against the audit."""

import itertools
import json
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.harness import hang, hang_up, outcome
from tests.support.wire import MODERN, verdict_of
from tidegate.core.verdict import CallDenied
from tidegate.pipeline import context


@pytest.fixture(scope="module")
def harness(shared_harness):
    shared_harness.add("hanging", revisions=[MODERN], timeout="1s").act = hang
    shared_harness.add("flapping", "stdio", isolation="shared")
    shared_harness.add("flooding", revisions=[MODERN], max_output="20MB")
    shared_harness.add("busy", revisions=[MODERN])
    shared_harness.add("well")
    return shared_harness.start(limits={"max_in_flight": 8})


def ran_once_and_on_the_record(harness, name):
    """Gives the outcomes of the calls that the server saw."""

    def ended():
        records = harness.gateway.audit("--tool", f"{name}__act")
        begun = {r["call_id"]: r["detail"]["arguments"]["n"] for r in records if r["event"] == "call"}
        ends = {begun[r["call_id"]]: r["outcome"] for r in records if r["event"] == "outcome"}
        return len(ends) == len(begun) and ends

    ends, seen = eventually(ended), [call.arguments["n"] for call in harness.acts(name)]
    assert len(seen) == len(set(seen))
    assert set(seen) <= ends.keys()
    assert {ends[n] for n in ends.keys() - seen} <= {"server_unavailable", "server_failed"}
    return Counter(ends[n] for n in seen)


def call_many(harness, name, numbers):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda n: harness.client().call(f"{name}__act", {"n": n}), numbers))


def test_a_server_that_hangs_costs_only_its_own_calls_and_is_used_again(harness):
    with ThreadPoolExecutor(1) as pool:
        hanging = pool.submit(call_many, harness, "hanging", range(4))
        eventually(lambda: harness.acts("hanging"))
        assert harness.who("well")
    assert set(map(outcome, hanging.result())) == {("server_timeout", True)}
    harness["hanging"].act = lambda request: "ok"
    call_many(harness, "hanging", [4])
    assert ran_once_and_on_the_record(harness, "hanging") == {"server_timeout": 4, "ok": 1}


def test_a_server_that_flaps_runs_no_call_twice(harness):
    turns = itertools.count(1)
    harness["flapping"].act = lambda request: "ok" if next(turns) % 9 else hang_up(request)
    results = call_many(harness, "flapping", range(30))
    seen = {call.arguments["n"] for call in harness.acts("flapping")}
    assert all(outcome(results[n])[1] for n in seen if results[n].get("isError"))
    assert {"ok", "server_failed"} == ran_once_and_on_the_record(harness, "flapping").keys()
    harness.await_answer("flapping")


def test_a_client_that_stops_reading_holds_nobody_up(harness):
    def flood(request):
        for step in range(40):
            request.progress(step, message="step " * 9_000)
        return "word " * 1_000_000

    harness["flooding"].act, client = flood, harness.client()
    params = {"name": "flooding__act", "arguments": {"n": 0}, "_meta": {"progressToken": 1}}
    body = json.dumps(message := client.message("tools/call", **params))
    headers = client.headers(message) | {"host": "localhost", "content-length": len(body)}
    headers |= {"authorization": f"Bearer {KEYS['alice']}", "content-type": "application/json"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", harness.gateway.port))
        deaf.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
        eventually(lambda: harness.acts("flooding"))
        assert ran_once_and_on_the_record(harness, "flooding") == {"ok": 1}
        assert harness.who("flooding")


def test_overload_is_refused_at_once_with_a_time_to_retry(harness):
    release = threading.Event()
    harness["busy"].act, client = lambda request: str(release.wait(30)), harness.client()
    with ThreadPoolExecutor(8) as pool:
        pool.map(lambda n: client.call("busy__act", {"n": n}), range(8))
        eventually(lambda: len(harness.acts("busy")) == 8)
        response = client.post(client.message("tools/call", name="busy__act", arguments={"n": 8}))
        assert harness.who("well", "bob")
        release.set()
    assert verdict_of(response.json()["result"])["reason"] == "too_many_calls"
    assert response.headers["retry-after"] == "1"
    call_many(harness, "busy", [9])
    assert ran_once_and_on_the_record(harness, "busy") == {"ok": 9}


def test_many_users_fill_neither_one_server_nor_the_gateway():
    running, admitted = context.InFlightCalls(), []

    def fly(user, server):
        caller = SimpleNamespace(principal=SimpleNamespace(user=str(user)))
        flight = context.CallContext(SimpleNamespace(caller=caller, batch_id=None))
        flight.server = SimpleNamespace(name=server)
        try:
            running.add(flight, 1)
            running.reserve_server(flight, 1)
        except CallDenied:
            return running.remove(flight)
        return admitted.append(flight)

    for user in range(15_000):
        fly(user, "abc"[user // 5_000])
    assert Counter(one.server.name for one in admitted) == {"a": 4_000, "b": 4_000}
    running.remove(admitted[0])
    fly("another", "a")
    assert len(admitted) == 8_001
