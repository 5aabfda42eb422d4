"""`--workers`, on SQLite and with no cache."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.cluster import LIMIT, SERVERS, InTurn, add_database, add_servers, check_against_the_audit
from tests.support.gateway import Gateway, eventually
from tests.support.harness import is_running
from tests.support.questions import FORMS, accept, call_answering
from tests.support.wire import ERAS, LEGACY, WireClient, text_of, verdict_of

STDIO, HTTP = SERVERS
FLAGS = ("--workers", "2")


@pytest.fixture(scope="module")
def harness(shared_harness):
    add_servers(shared_harness)
    add_database(shared_harness, "db", "stdio-legacy")
    return shared_harness.start(flags=FLAGS, guard={"mode": "observe"})


def workers_of(gateway):
    status = json.loads(gateway.cli("status", "--json").stdout or "null")
    return {one["pid"]: one for one in (status, *status["others"])} if status else {}


def scattered(harness, revision):
    return harness.enter_context(WireClient(InTurn(harness.gateway), revision, capabilities=FORMS))


def test_workers_share_the_calls_the_questions_one_budget_and_the_metrics(harness):
    for revision in ERAS:
        client = scattered(harness, revision)
        for number in range(8):
            say = {"say": f"{revision} {number}"}
            response = call_answering(client, f"{STDIO}__ask", lambda _: accept(name="typed"), say)
            assert "typed" in text_of(response["result"])
    results = [client.call(f"{HTTP}__rated", {"say": str(number)}) for number in range(20)]
    assert sum(not one.get("isError") for one in results) == LIMIT
    metrics = client.http.get("/metrics").text
    assert {*re.findall(r'tidegate_calls_total.*worker="(\d)"', metrics)} == {"0", "1"}
    assert sum(map(float, re.findall(r"calls_total.*__rated.*} (.*)", metrics))) == 20
    assert harness.gateway.log.count("listening on") == harness.gateway.log.count("Ready:") == 1
    check_against_the_audit(harness)


def test_a_sessions_state_holds_at_every_worker_and_its_loss_is_told(harness):
    client = scattered(harness, LEGACY)
    client.call("db__use", {"name": "staging"})
    assert {text_of(client.call("db__truncate")) for _ in range(16)} == {"staging"}
    workers = workers_of(harness.gateway)
    process = psutil.Process(harness["db"].received()[-1].peer.pid)
    os.kill(home := next(one.pid for one in process.parents() if one.pid in workers), signal.SIGKILL)
    eventually(lambda: len(now := workers_of(harness.gateway)) == 2 and home not in now)
    assert verdict_of(client.call("db__truncate"))["reason"] == "state_lost"
    client.call("db__use", {"name": "test"})
    assert {text_of(client.call("db__truncate")) for _ in range(16)} == {"test"}


def test_a_reload_reaches_all_and_a_dead_worker_is_replaced_without_an_edit(harness):
    gateway, client = harness.gateway, scattered(harness, LEGACY)

    def digests():
        return {one["config_digest"] for one in workers_of(gateway).values()}

    before = digests()
    gateway.configure(harness.entries, **gateway.settings, profiles={"new": [f"{HTTP}__echo"]})
    gateway.process.send_signal(signal.SIGHUP)
    reloaded = eventually(lambda: (now := digests()).isdisjoint(before) and now)
    client.call(f"{HTTP}__rated", {"say": "after the supervisor has heard of it"})
    gateway.config.write_text("an edit that nobody has put in force")
    os.kill(dead := min(workers_of(gateway)), signal.SIGKILL)
    eventually(lambda: not is_running(dead))
    for _ in range(8):
        assert text_of(client.call(f"{HTTP}__who"))
    eventually(lambda: len(workers_of(gateway)) == 2)
    assert digests() == reloaded


def test_a_frozen_worker_is_replaced_and_a_sound_one_is_not():
    script = """
import asyncio, os, signal, socket
from tidegate.core import clock
from tidegate.runtime.serving.workers import supervisor

# The supervisor has no event loop. Each alarm wakes it, and is one second on its clock.
alarms = []
clock.install(clock.Clock(monotonic=lambda: len(alarms)))
signal.signal(signal.SIGALRM, lambda *_: alarms.append(None))
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)

async def serve(worker):
    async with worker.channel.open():
        worker.channel.notify("serving")
        if worker.reports_startup:
            os.kill(os.getpid(), signal.SIGSTOP)
        await asyncio.sleep(0.6)
        worker.channel.notify("stop")
        await asyncio.sleep(30)

def work(config, sock, worker):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    asyncio.run(serve(worker))

supervisor.WorkerSupervisor(None, None, [socket.socket()], work).run()
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30)
    assert (said.returncode, said.stderr.count(b"has stopped answering")) == (0, 1), said.stderr


@pytest.mark.parametrize("how", ["stop", signal.SIGTERM, signal.SIGKILL])
def test_there_is_one_owner_key_and_no_worker_outlives_the_supervisor(tmp_path, how):
    with Gateway(tmp_path, {}, flags=FLAGS, auth={}) as gateway:
        assert gateway.log.count("That is the owner key") == 1
        workers = psutil.Process(gateway.process.pid).children()
        assert len(workers) == 2
        if how == "stop":
            assert gateway.cli("stop").returncode == 0
        else:
            gateway.process.send_signal(how)
        assert gateway.process.wait(30) == (-how if how == signal.SIGKILL else 0)
        eventually(lambda: not any(is_running(one.pid) for one in workers))
