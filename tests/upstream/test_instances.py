"""Who shares a process or session, and when one is started, restarted and ended."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psutil
import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.harness import LINKS, hang, hang_up, is_running, outcome
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of

STATEFUL = ["stdio-legacy", "stdio-modern", "http-legacy", "sse"]
SHARING = {"client": [0, 1, 2], "user": [0, 0, 2], "shared": [0, 0, 0]}
"""For alice, her other app and bob: the first of them to have the same instance."""

NEVER_STARTS = """
import sys, time
print(time.time(), file=open(sys.argv[0] + ".starts", "a"))
"""


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness = shared_harness
    for link in STATEFUL:
        for mode in SHARING:
            options = {} if mode == "client" else {"isolation": mode}
            harness.add(f"{mode}-{link}", *LINKS[link], **options)
        harness.add(f"idle-{link}", *LINKS[link], idle_timeout="300ms")
    for name in ("kept", "raced", "crashing", "killed", "dropped"):
        harness.add(name, "stdio")
    harness.add("shared-dual", "stdio", [MODERN, LEGACY], isolation="shared")
    harness.add("hung", "stdio", timeout="200ms").on("ping")(hang)
    harness.add("sluggish", "stdio", shell='sleep 0.5; exec "$@"', idle_timeout="200ms")
    harness.add("outlived", "stdio", shell='sleep 60 & exec "$@"')
    harness.add(
        "second-try",
        "stdio",
        shell='echo >> tries; [ $(wc -l < tries) -gt 2 ] && exec "$@"',
        cwd=str(harness.folder),
    )
    harness.add_script("never", NEVER_STARTS)
    return harness.start()


def peer_of(harness, name, peer_id):
    return next(peer for peer in harness[name].peers if peer.id == peer_id)


@pytest.mark.parametrize("link", STATEFUL)
@pytest.mark.parametrize("mode", SHARING)
def test_isolation_decides_who_shares_a_process_or_session(harness, mode, link):
    name = f"{mode}-{link}"
    peers = [harness.who(name, user) for user in KEYS]
    assert [peers.index(peer) for peer in peers] == SHARING[mode]
    assert len(harness[name].peers) == len(set(peers))
    # Only a new process can show whether a modern server has the other era too.
    if name != "client-stdio-modern":
        assert [harness.who(name, user, LEGACY) for user in KEYS] == peers


def test_a_shared_process_serves_both_eras(harness):
    assert harness.who("shared-dual", "alice", MODERN) == harness.who("shared-dual", "bob", LEGACY)


def test_a_process_is_started_once_and_kept_across_requests_and_sessions(harness):
    for revision in ERAS * 3:
        with WireClient(harness.gateway, revision) as client:
            assert text_of(client.call("kept__who")) == harness["kept"].peers[0].id
    assert len(harness["kept"].peers) == 1


def test_first_calls_that_come_together_start_one_process(harness):
    harness.who("raced", "alice")
    harness.client(user="bob")
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: harness.who("raced", "bob"), range(16)))) == 1
    assert len(harness["raced"].peers) == 2


def test_dropped_calls_leave_neither_processes_nor_open_files(harness):
    harness["dropped"].act = lambda request: request.progress(1) or hang(request)
    client, gateway = harness.client(), psutil.Process(harness.gateway.process.pid)
    harness.who("dropped")
    files = gateway.num_fds()
    for _ in range(100):
        message = client.message("tools/call", name="dropped__act", _meta={"progressToken": 1})
        with client.stream(message) as messages:
            next(messages)
    eventually(lambda: all(call.cancelled.is_set() for call in harness.acts("dropped")))
    eventually(lambda: gateway.num_fds() <= files)
    assert len(harness["dropped"].peers) == 1


def test_a_crash_fails_the_call_once_and_spares_other_users(harness):
    alices, bobs = harness.who("crashing", "alice"), harness.who("crashing", "bob")
    result = harness.act("crashing", hang_up)
    assert outcome(result) == ("server_failed", True)
    assert "exited with status 1" in text_of(result)
    assert harness.who("crashing", "alice") != alices
    assert harness.who("crashing", "bob") == bobs
    assert len(harness.acts("crashing")) == 1
    harness.await_state("crashing", "ready")


def test_a_process_that_is_killed_is_replaced_unasked(harness):
    psutil.Process(harness["killed"].peers[0].pid).kill()
    harness.gateway.await_log(r"(?s)killed: failed: it was ended by a signal.*killed: ready")
    assert harness.who("killed") == harness["killed"].peers[1].id


def test_a_process_that_has_stopped_answering_is_replaced(harness):
    stuck = harness.who("hung")
    assert outcome(harness.act("hung", hang)) == ("server_timeout", True)
    harness.gateway.await_log(r"(?s)hung: failed: it stopped answering.*hung: ready")
    assert harness.who("hung") != stuck


def test_a_death_is_noticed_while_a_grandchild_holds_the_pipes(harness):
    (grandchild,) = psutil.Process(harness["outlived"].peers[0].pid).children()
    assert outcome(harness.act("outlived", hang_up)) == ("server_failed", True)
    eventually(lambda: not is_running(grandchild.pid))


def test_a_server_that_failed_to_start_is_not_given_up(harness):
    harness.gateway.await_log(r"(?s)second-try: failed.*second-try: ready")
    assert harness.tools("second-try") == {"who", "act"}


@pytest.mark.parametrize("link", STATEFUL)
def test_what_is_idle_is_ended_stays_listed_and_starts_again_for_a_call(harness, link):
    name = f"idle-{link}"
    first = peer_of(harness, name, harness.who(name))
    eventually(lambda: not first.is_open)
    if first.pid:
        eventually(lambda: not psutil.pid_exists(first.pid))
    started = len(harness[name].peers)
    assert harness.tools(name) == {"who", "act"}
    assert not first.pid or len(harness[name].peers) == started
    assert harness.who(name) != first.id
    assert harness.state(name) == "ready"


def test_a_process_is_not_idle_during_a_call(own_harness):
    own_harness.add("busy", "stdio", idle_timeout="10s")
    harness = own_harness.start(clock=True)
    assert text_of(harness.act("busy", lambda request: harness.gateway.advance(25) or "done")) == "done"


def test_a_process_is_not_idle_while_a_call_waits_for_it_to_start(harness):
    eventually(lambda: not any(peer.is_open for peer in harness["sluggish"].peers))
    assert harness.who("sluggish") == harness["sluggish"].peers[-1].id


def test_restarts_come_ever_more_slowly(harness):
    log = harness.folder / "never.py.starts"
    eventually(lambda: len(log.read_text().split()) >= 10)
    # An attempt is a start in each era.
    starts = [float(line) for line in log.read_text().split()[:10:2]]
    for restart, (earlier, later) in enumerate(pairwise(starts)):
        assert later - earlier >= 0.2 * 2**restart
