import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.questions import FORMS, form, put
from tests.support.rig import hang
from tests.support.wire import LEGACY, MODERN, verdict_of


@pytest.fixture(scope="module")
def rig(shared_rig):
    shared_rig.add("s", tools={"narrow": {"from": "act"}}).act = hang
    shared_rig.add("asks").act = lambda call: put(call, form())
    keys = [
        {"key": KEYS["alice"], "user": "alice", "client": "desk"},
        {"key": KEYS["bob"], "user": "bob"},
    ]
    return shared_rig.start(auth={"keys": keys})


def can_call(client, name):
    response = client.post(client.message("tools/call", name=name, arguments={}))
    return response.status_code == 200 and "result" in response.json()


@pytest.mark.parametrize("target", ["user ALICE", "client:desk", "key desk", "server s", "tool s__*"])
def test_a_block_ends_the_running_call_stops_new_ones_and_can_be_undone(rig, target):
    before, alice = len(rig.acts("s")), rig.new_client()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rig.new_client().call, "s__narrow")
        (call,) = eventually(lambda: rig.acts("s")[before:])
        done = rig.gateway.cli("block", *target.split(), "--reason", "testing")
        assert (done.returncode, "warning" in done.stderr) == (0, False)
        verdict = verdict_of(running.result())
    assert (verdict["reason"], verdict["mayHaveRun"]) == ("blocked", True)
    eventually(call.cancelled.is_set)
    assert not can_call(alice, "s__who")
    assert can_call(rig.client(user="bob"), "asks__who")
    assert json.loads(rig.gateway.cli("block", "--json").stdout)[0]["reason"] == "testing"
    assert rig.gateway.cli("unblock", *target.split()).returncode == 0
    eventually(lambda: can_call(alice, "s__who"))


def test_a_block_ends_streams_and_parked_calls_and_outlasts_a_restart(rig):
    stateless, session = rig.new_client(MODERN, FORMS), rig.new_client(LEGACY)
    stateless.call("asks__act")
    listen = stateless.message("subscriptions/listen", notifications={})
    with stateless.stream(listen) as listened, session.stream() as streamed:
        next(listened)
        rig.gateway.cli("block", "user", "alice")
        assert ["error" in message for message in listened if "id" in message] == [True]
        assert all(message["method"].endswith("list_changed") for message in streamed)
    eventually(rig.acts("asks")[-1].cancelled.is_set)
    rig.gateway.stop()
    rig.gateway.start()
    assert rig.gateway.http().post("/mcp", json={}).status_code == 403
    rig.gateway.cli("block", "--undo", "user:alice")


@pytest.mark.parametrize("target", ["person bob", "server typo", "tool typo__x", "key typo", "user"])
def test_a_block_that_would_stop_nothing_is_refused(rig, target):
    assert rig.gateway.cli("block", *target.split()).returncode == 1


@pytest.mark.parametrize("target", ["client:dsek", "user:alcie", "tool:s__atc"])
def test_a_name_that_nobody_has_yet_is_blocked_with_a_warning(rig, target):
    done = rig.gateway.cli("block", target)
    assert (done.returncode, "may stop nothing" in done.stderr) == (0, True)
    assert rig.gateway.cli("unblock", target).returncode == 0
