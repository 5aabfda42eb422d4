import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.gateway import KEYS, eventually
from tests.support.rig import is_running
from tests.support.wire import LEGACY, text_of


def reload(rig, **settings):
    reloads = rig.gateway.log.count("Reloaded the config")
    rig.gateway.configure(rig.entries, **settings)
    rig.gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: rig.gateway.log.count("Reloaded the config") > reloads)


def test_a_reload_changes_what_changed_keeps_processes_and_tells_clients(own_rig):
    rig = own_rig
    rig.add("kept", "stdio")
    rig.add("added", "stdio")
    added = rig.entries.pop("added")
    process, session = rig.start().who("kept"), rig.new_client(LEGACY)
    rig.entries |= {
        "added": added,
        "kept": rig.entries["kept"] | {"tools": {"act": {"hide": True}}},
    }
    rig.gateway.configure(rig.entries, auth={"keys": [{"key": KEYS["alice"], "user": "alice"}]})
    assert rig.tools("kept") == {"who", "act"}
    with session.stream() as news:
        assert "Added: added" in rig.gateway.cli("reload").stderr
        assert next(news)["method"] == "notifications/tools/list_changed"
    assert (rig.who("kept"), rig.tools("kept"), rig.tools("added")) == (
        process,
        {"who"},
        {"who", "act"},
    )
    assert rig.gateway.http("bob").post("/mcp").status_code == 401


def test_a_bad_file_changes_nothing_and_says_why(own_rig):
    own_rig.add("s")
    gateway = own_rig.start().gateway
    gateway.configure(own_rig.entries, access=[{"allow": "typo__*", "to": "*"}])
    done = gateway.cli("reload")
    assert done.returncode == 1
    assert "unknown server `typo`" in done.stderr
    own_rig.who("s")
    assert "unknown server `typo`" in gateway.cli("logs").stdout


def test_a_removed_server_finishes_its_call_and_then_goes(own_rig):
    release, mock = threading.Event(), own_rig.add("s", "stdio")
    mock.act = lambda call: release.wait(30) and "finished"
    own_rig.start()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(own_rig.new_client().call, "s__act")
        eventually(lambda: own_rig.acts("s"))
        own_rig.entries.clear()
        reload(own_rig)
        assert own_rig.client().tools() == {}
        release.set()
        assert text_of(running.result()) == "finished"
    eventually(lambda: not is_running(mock.peers[0].pid))


def test_fifty_reloads_under_load_lose_no_call(own_rig):
    rig, is_over = own_rig, threading.Event()
    for name in ("steady", "restarted"):
        rig.add(name, "stdio")
    rig.start()

    def keep_calling(client, name):
        results = []
        while not is_over.is_set():
            results.append(client.call(f"{name}__who"))
        return results

    with ThreadPoolExecutor() as pool:
        callers = [
            pool.submit(keep_calling, rig.new_client(era), name)
            for name in rig.entries
            for era in (LEGACY, "2026-07-28")
        ]
        try:
            for number in range(50):
                rig.entries["restarted"]["env"] = {"ROUND": str(number // 5)}
                reload(rig, limits={"max_output": 1000 + number})
        finally:
            is_over.set()
        results = [result for caller in callers for result in caller.result()]
    assert [result for result in results if result.get("isError")] == []
    assert len(results) == len(rig["steady"].received() + rig["restarted"].received())
    assert len(rig["steady"].peers) == 1


def test_only_with_watch_does_a_changed_file_take_effect_unasked(own_rig):
    own_rig.add("s")
    own_rig.start(flags=["--watch"]).gateway.configure({})
    eventually(lambda: own_rig.client().tools() == {})


def test_status_and_stop_reach_the_running_gateway(own_rig):
    own_rig.add("s", "stdio", shell='echo a word >&2; exec "$@"')
    gateway = own_rig.start().gateway
    status = json.loads(gateway.cli("status", "--json").stdout)
    assert (status["pid"], status["servers"][0]["state"]) == (gateway.process.pid, "ready")
    assert "a word" in gateway.cli("logs", "s").stdout
    assert gateway.cli("stop").returncode == 0
    assert gateway.process.wait(10) == 0
    assert "No gateway is running" in gateway.cli("status").stderr


def test_a_change_of_a_keys_groups_lets_its_calls_finish_and_then_ends_its_sessions(own_rig):
    may_end = threading.Event()
    own_rig.add("s").act = lambda request: str(may_end.wait(30))
    session = own_rig.start().new_client("2025-11-25")
    with ThreadPoolExecutor() as pool, session.stream() as news:
        running = pool.submit(own_rig.new_client().call, "s__act")
        eventually(lambda: own_rig.acts("s"))
        own_rig.gateway.reload(auth={"keys": [{"key": KEYS["alice"], "user": "alice", "groups": "new"}]})
        may_end.set()
        assert text_of(running.result()) == "True"
        list(news)
