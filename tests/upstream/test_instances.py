"""Who shares a process or session, and when one is started, restarted and ended."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psutil
import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.rig import LINKS, hang, hang_up, is_running, outcome
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of

STATEFUL = ["stdio-legacy", "stdio-modern", "http-legacy", "sse"]
SHARING = {"client": [0, 1, 2], "user": [0, 0, 2], "shared": [0, 0, 0]}
"""For alice, her other app and bob: the first of them to have the same instance."""

NEVER_STARTS = """
import sys, time
print(time.time(), file=open(sys.argv[0] + ".starts", "a"))
"""


@pytest.fixture(scope="module")
def rig(shared_rig):
    rig = shared_rig
    for link in STATEFUL:
        for mode in SHARING:
            options = {} if mode == "client" else {"isolation": mode}
            rig.add(f"{mode}-{link}", *LINKS[link], **options)
        rig.add(f"idle-{link}", *LINKS[link], idle_timeout="300ms")
    for name in ("kept", "raced", "crashing", "killed", "dropped"):
        rig.add(name, "stdio")
    rig.add("shared-dual", "stdio", [MODERN, LEGACY], isolation="shared")
    rig.add("hung", "stdio", timeout="200ms").on("ping")(hang)
    rig.add("busy", "stdio", idle_timeout="200ms")
    rig.add("sluggish", "stdio", shell='sleep 0.5; exec "$@"', idle_timeout="200ms")
    rig.add("outlived", "stdio", shell='sleep 60 & exec "$@"')
    rig.add(
        "second-try",
        "stdio",
        shell='echo >> tries; [ $(wc -l < tries) -gt 2 ] && exec "$@"',
        cwd=str(rig.folder),
    )
    rig.add_script("never", NEVER_STARTS)
    return rig.start()


def peer_of(rig, name, peer_id):
    return next(peer for peer in rig[name].peers if peer.id == peer_id)


@pytest.mark.parametrize("link", STATEFUL)
@pytest.mark.parametrize("mode", SHARING)
def test_isolation_decides_who_shares_a_process_or_session(rig, mode, link):
    name = f"{mode}-{link}"
    peers = [rig.who(name, user) for user in KEYS]
    assert [peers.index(peer) for peer in peers] == SHARING[mode]
    assert len(rig[name].peers) == len(set(peers))
    # Only a new process can show whether a modern server has the other era too.
    if name != "client-stdio-modern":
        assert [rig.who(name, user, LEGACY) for user in KEYS] == peers


def test_a_shared_process_serves_both_eras(rig):
    assert rig.who("shared-dual", "alice", MODERN) == rig.who("shared-dual", "bob", LEGACY)


def test_a_process_is_started_once_and_kept_across_requests_and_sessions(rig):
    for revision in ERAS * 3:
        with WireClient(rig.gateway, revision) as client:
            assert text_of(client.call("kept__who")) == rig["kept"].peers[0].id
    assert len(rig["kept"].peers) == 1


def test_first_calls_that_come_together_start_one_process(rig):
    rig.who("raced", "alice")
    rig.client(user="bob")
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: rig.who("raced", "bob"), range(16)))) == 1
    assert len(rig["raced"].peers) == 2


def test_dropped_calls_leave_neither_processes_nor_open_files(rig):
    rig["dropped"].act = lambda request: request.progress(1) or hang(request)
    client, gateway = rig.client(), psutil.Process(rig.gateway.process.pid)
    rig.who("dropped")
    files = gateway.num_fds()
    for _ in range(100):
        message = client.message("tools/call", name="dropped__act", _meta={"progressToken": 1})
        with client.stream(message) as messages:
            next(messages)
    eventually(lambda: all(call.cancelled.is_set() for call in rig.acts("dropped")))
    eventually(lambda: gateway.num_fds() <= files)
    assert len(rig["dropped"].peers) == 1


def test_a_crash_fails_the_call_once_and_spares_other_users(rig):
    alices, bobs = rig.who("crashing", "alice"), rig.who("crashing", "bob")
    result = rig.act("crashing", hang_up)
    assert outcome(result) == ("server_failed", True)
    assert "exited with status 1" in text_of(result)
    assert rig.who("crashing", "alice") != alices
    assert rig.who("crashing", "bob") == bobs
    assert len(rig.acts("crashing")) == 1
    rig.await_state("crashing", "ready")


def test_a_process_that_is_killed_is_replaced_unasked(rig):
    psutil.Process(rig["killed"].peers[0].pid).kill()
    rig.gateway.await_log(r"(?s)killed: failed: it was ended by a signal.*killed: ready")
    assert rig.who("killed") == rig["killed"].peers[1].id


def test_a_process_that_has_stopped_answering_is_replaced(rig):
    stuck = rig.who("hung")
    assert outcome(rig.act("hung", hang)) == ("server_timeout", True)
    rig.gateway.await_log(r"(?s)hung: failed: it stopped answering.*hung: ready")
    assert rig.who("hung") != stuck


def test_a_death_is_noticed_while_a_grandchild_holds_the_pipes(rig):
    (grandchild,) = psutil.Process(rig["outlived"].peers[0].pid).children()
    assert outcome(rig.act("outlived", hang_up)) == ("server_failed", True)
    eventually(lambda: not is_running(grandchild.pid))


def test_a_server_that_failed_to_start_is_not_given_up(rig):
    rig.gateway.await_log(r"(?s)second-try: failed.*second-try: ready")
    assert rig.tools("second-try") == {"who", "act"}


@pytest.mark.parametrize("link", STATEFUL)
def test_what_is_idle_is_ended_stays_listed_and_starts_again_for_a_call(rig, link):
    name = f"idle-{link}"
    first = peer_of(rig, name, rig.who(name))
    eventually(lambda: not first.is_open)
    if first.pid:
        eventually(lambda: not psutil.pid_exists(first.pid))
    started = len(rig[name].peers)
    assert rig.tools(name) == {"who", "act"}
    assert not first.pid or len(rig[name].peers) == started
    assert rig.who(name) != first.id
    assert rig.state(name) == "ready"


def test_a_process_is_not_idle_during_a_call(rig):
    assert text_of(rig.act("busy", lambda request: time.sleep(0.5) or "done")) == "done"


def test_a_process_is_not_idle_while_a_call_waits_for_it_to_start(rig):
    eventually(lambda: not any(peer.is_open for peer in rig["sluggish"].peers))
    assert rig.who("sluggish") == rig["sluggish"].peers[-1].id


def test_restarts_come_ever_more_slowly(rig):
    log = rig.folder / "never.py.starts"
    eventually(lambda: len(log.read_text().split()) >= 10)
    # An attempt is a start in each era.
    starts = [float(line) for line in log.read_text().split()[:10:2]]
    for restart, (earlier, later) in enumerate(pairwise(starts)):
        assert later - earlier >= 0.2 * 2**restart
