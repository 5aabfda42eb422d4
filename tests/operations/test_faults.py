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
from tests.support.rig import hang, hang_up, outcome
from tests.support.wire import MODERN, verdict_of
from tidegate.core.verdict import CallDenied
from tidegate.pipeline import context


@pytest.fixture(scope="module")
def rig(shared_rig):
    shared_rig.add("hanging", revisions=[MODERN], timeout="1s").act = hang
    shared_rig.add("flapping", "stdio", isolation="shared")
    shared_rig.add("flooding", revisions=[MODERN], max_output="20MB")
    shared_rig.add("busy", revisions=[MODERN])
    shared_rig.add("well")
    return shared_rig.start(limits={"max_in_flight": 8})


def ran_once_and_on_the_record(rig, name):
    """Gives the outcomes of the calls that the server saw."""

    def ended():
        records = rig.gateway.audit("--tool", f"{name}__act")
        begun = {r["call_id"]: r["detail"]["arguments"]["n"] for r in records if r["event"] == "call"}
        ends = {begun[r["call_id"]]: r["outcome"] for r in records if r["event"] == "outcome"}
        return len(ends) == len(begun) and ends

    ends, seen = eventually(ended), [call.arguments["n"] for call in rig.acts(name)]
    assert len(seen) == len(set(seen))
    assert set(seen) <= ends.keys()
    assert {ends[n] for n in ends.keys() - seen} <= {"server_unavailable", "server_failed"}
    return Counter(ends[n] for n in seen)


def call_many(rig, name, numbers):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda n: rig.client().call(f"{name}__act", {"n": n}), numbers))


def test_a_server_that_hangs_costs_only_its_own_calls_and_is_used_again(rig):
    with ThreadPoolExecutor(1) as pool:
        hanging = pool.submit(call_many, rig, "hanging", range(4))
        eventually(lambda: rig.acts("hanging"))
        assert rig.who("well")
    assert set(map(outcome, hanging.result())) == {("server_timeout", True)}
    rig["hanging"].act = lambda request: "ok"
    call_many(rig, "hanging", [4])
    assert ran_once_and_on_the_record(rig, "hanging") == {"server_timeout": 4, "ok": 1}


def test_a_server_that_flaps_runs_no_call_twice(rig):
    turns = itertools.count(1)
    rig["flapping"].act = lambda request: "ok" if next(turns) % 9 else hang_up(request)
    results = call_many(rig, "flapping", range(30))
    seen = {call.arguments["n"] for call in rig.acts("flapping")}
    assert all(outcome(results[n])[1] for n in seen if results[n].get("isError"))
    assert {"ok", "server_failed"} == ran_once_and_on_the_record(rig, "flapping").keys()
    rig.await_answer("flapping")


def test_a_client_that_stops_reading_holds_nobody_up(rig):
    def flood(request):
        for step in range(40):
            request.progress(step, message="step " * 9_000)
        return "word " * 1_000_000

    rig["flooding"].act, client = flood, rig.client()
    params = {"name": "flooding__act", "arguments": {"n": 0}, "_meta": {"progressToken": 1}}
    body = json.dumps(message := client.message("tools/call", **params))
    headers = client.headers(message) | {"host": "localhost", "content-length": len(body)}
    headers |= {"authorization": f"Bearer {KEYS['alice']}", "content-type": "application/json"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", rig.gateway.port))
        deaf.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
        eventually(lambda: rig.acts("flooding"))
        assert ran_once_and_on_the_record(rig, "flooding") == {"ok": 1}
        assert rig.who("flooding")


def test_overload_is_refused_at_once_with_a_time_to_retry(rig):
    release = threading.Event()
    rig["busy"].act, client = lambda request: str(release.wait(30)), rig.client()
    with ThreadPoolExecutor(8) as pool:
        pool.map(lambda n: client.call("busy__act", {"n": n}), range(8))
        eventually(lambda: len(rig.acts("busy")) == 8)
        response = client.post(client.message("tools/call", name="busy__act", arguments={"n": 8}))
        assert rig.who("well", "bob")
        release.set()
    assert verdict_of(response.json()["result"])["reason"] == "too_many_calls"
    assert response.headers["retry-after"] == "1"
    call_many(rig, "busy", [9])
    assert ran_once_and_on_the_record(rig, "busy") == {"ok": 9}


def test_many_users_fill_neither_one_server_nor_the_gateway():
    running, admitted = context.InFlightCalls(), []

    def fly(user, server):
        caller = SimpleNamespace(principal=SimpleNamespace(user=str(user)))
        flight = context.CallContext(SimpleNamespace(caller=caller))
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
