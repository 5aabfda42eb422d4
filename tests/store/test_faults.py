"""Whatever befalls the database, no call runs twice or unrecorded, and nothing is restarted."""

import itertools
import resource
import signal
import threading
from contextlib import contextmanager, suppress

import httpx2
import psutil
import pytest

from tests.support.gateway import eventually
from tests.support.postgres import fresh_database
from tests.support.replicas import await_readiness, check_the_audit, replicas, twin_of

_numbers = itertools.count()


@pytest.fixture(scope="module")
def guarded(shared_harness, tmp_path_factory):
    with replicas(shared_harness, tmp_path_factory.mktemp("second")) as guarded:
        yield guarded


def runs(client):
    return not client.call("desk__clock", {"say": str(next(_numbers))}).get("isError")


@contextmanager
def calls_under_way(guarded):
    """At the second gateway."""
    stopping, before = threading.Event(), len(guarded.server.received())

    def keep_calling(client):
        with suppress(httpx2.TransportError):
            while not stopping.wait(0 if runs(client) else 0.2):
                pass

    clients = [twin_of(guarded, guarded.agent()) for _ in range(3)]
    callers = [threading.Thread(target=keep_calling, args=[client]) for client in clients]
    for caller in callers:
        caller.start()
    try:
        eventually(lambda: len(guarded.server.received()) > before + 10)
        yield stopping
    finally:
        stopping.set()
        for caller in callers:
            caller.join()


def recover(guarded):
    for gateway in (guarded.gateway, guarded.second):
        await_readiness(gateway, 200)
    assert runs(agent := guarded.agent()) and runs(twin_of(guarded, agent))
    return check_the_audit(guarded)


def test_postgres_crashes_and_comes_back(guarded):
    try:
        with calls_under_way(guarded):
            guarded.database.server.stop(crashes=True)
        await_readiness(guarded.gateway, 503)
        assert guarded.reason(guarded.agent(), "clock") in ("guard_failed", "audit_failed")
    finally:
        guarded.database.server.start()
    recover(guarded)


@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_a_replica_that_loses_the_database_fails_closed_and_stops_no_other(guarded, fault):
    twin = twin_of(guarded, agent := guarded.agent())
    try:
        with calls_under_way(guarded) as stopping:
            getattr(guarded.relay, fault)()
            stopping.set()
        await_readiness(guarded.second, 503)
        assert guarded.reason(agent, "inbox") is None
        assert guarded.reason(twin, "edit") == "guard_failed"
        if fault == "cut":  # As after a failover, the taint has a version that was seen before.
            guarded.database.sql(f"UPDATE taints SET version = 1 WHERE person = '{agent.user}'")
    finally:
        guarded.relay.mend()
    recover(guarded)
    assert guarded.reason(twin, "edit") == "tainted_change"


def test_a_commit_whose_answer_is_lost_runs_no_call_and_repeats_no_record(guarded):
    twin = twin_of(guarded, agent := guarded.agent())
    healed = guarded.second.log.count("The audit can be written again")
    guarded.relay.lose_the_answer_to(b"unanswered")
    assert guarded.reason(twin, "clock", {"say": "unanswered"}) == "audit_failed"
    await_readiness(guarded.second, 200)
    guarded.relay.lose_the_answer_to(b'"outcome"')
    assert runs(twin)
    eventually(lambda: guarded.second.log.count("The audit can be written again") > healed + 1)
    events = [one["event"] for one in recover(guarded) if one["user"] == agent.user]
    assert sorted(events) == ["call", "call", "outcome", "refusal"]


def test_a_frozen_replica_learns_of_a_taint_before_its_next_call(guarded):
    twin = twin_of(guarded, agent := guarded.agent())
    guarded.second.process.send_signal(signal.SIGSTOP)
    try:
        assert guarded.reason(agent, "inbox") is None
    finally:
        guarded.second.process.send_signal(signal.SIGCONT)
    assert guarded.reason(twin, "edit") in ("tainted_change", "guard_failed")
    recover(guarded)


def test_a_replica_is_killed(guarded):
    with calls_under_way(guarded):
        guarded.second.process.kill()
    assert guarded.reason(guarded.agent("inbox"), "edit") == "tainted_change"
    check_the_audit(guarded)
    guarded.second.start()


def test_the_disk_of_postgres_fills(guarded):
    guarded.database.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN RAISE disk_full USING MESSAGE = ''No space left on device''; END'",
        "CREATE TRIGGER full_disk BEFORE INSERT ON audit_inbox EXECUTE FUNCTION fail()",
    )
    try:
        await_readiness(guarded.gateway, 503)
        assert guarded.reason(guarded.agent(), "clock") == "audit_failed"
        assert "Make room" in guarded.gateway.log
    finally:
        guarded.database.sql("DROP FUNCTION fail CASCADE")
    recover(guarded)


def test_a_row_that_no_gateway_put_in_the_inbox_is_reported_and_not_chained(guarded):
    guarded.database.sql("INSERT INTO audit_inbox (seal, body) VALUES ('seal', '[\"w\", 1, []]')")
    assert guarded.gateway.audit("--outcome", "refused")[-1]["action"] == "audit.forged"


def test_records_that_are_cut_off_stay_missed_whoever_writes_next(serve):
    gateway = serve({}, database=(database := fresh_database()).url)
    gateway.stop()
    database.sql("DELETE FROM audit WHERE seq = 2", "DELETE FROM audit_checkpoints")
    gateway.cli("keys", "create")
    assert "Record 2 was removed" in gateway.cli("audit", "verify").stderr


def test_readiness_follows_the_disk_of_sqlite_while_no_call_comes(serve):
    gateway = serve({}, database=None)
    process = psutil.Process(gateway.process.pid)
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    await_readiness(gateway, 503)
    process.rlimit(resource.RLIMIT_FSIZE, limits)
    await_readiness(gateway, 200)
    assert "verifies" in gateway.cli("audit", "verify").stdout
