import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.harness import hang
from tests.support.questions import FORMS, form, put
from tests.support.wire import LEGACY, MODERN, verdict_of


@pytest.fixture(scope="module")
def harness(shared_harness):
    shared_harness.add("s", tools={"narrow": {"from": "act"}}).act = hang
    shared_harness.add("asks").act = lambda call: put(call, form())
    keys = [
        {"key": KEYS["alice"], "user": "alice", "client": "desk"},
        {"key": KEYS["bob"], "user": "bob"},
    ]
    return shared_harness.start(auth={"keys": keys})


def can_call(client, name):
    response = client.post(client.message("tools/call", name=name, arguments={}))
    return response.status_code == 200 and "result" in response.json()


@pytest.mark.parametrize("target", ["user ALICE", "client:desk", "key desk", "server s", "tool s__*"])
def test_a_block_ends_the_running_call_stops_new_ones_and_can_be_undone(harness, target):
    before, alice = len(harness.acts("s")), harness.new_client()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(harness.new_client().call, "s__narrow")
        (call,) = eventually(lambda: harness.acts("s")[before:])
        done = harness.gateway.cli("block", *target.split(), "--reason", "testing")
        assert (done.returncode, "warning" in done.stderr) == (0, False)
        verdict = verdict_of(running.result())
    assert (verdict["reason"], verdict["mayHaveRun"]) == ("blocked", True)
    eventually(call.cancelled.is_set)
    assert not can_call(alice, "s__who")
    assert can_call(harness.client(user="bob"), "asks__who")
    assert json.loads(harness.gateway.cli("block", "--json").stdout)[0]["reason"] == "testing"
    assert harness.gateway.cli("unblock", *target.split()).returncode == 0
    eventually(lambda: can_call(alice, "s__who"))


def test_a_block_ends_streams_and_parked_calls_and_outlasts_a_restart(harness):
    stateless, session = harness.new_client(MODERN, FORMS), harness.new_client(LEGACY)
    stateless.call("asks__act")
    listen = stateless.message("subscriptions/listen", notifications={})
    with stateless.stream(listen) as listened, session.stream() as streamed:
        next(listened)
        harness.gateway.cli("block", "user", "alice")
        assert ["error" in message for message in listened if "id" in message] == [True]
        assert all(message["method"].endswith("list_changed") for message in streamed)
    eventually(harness.acts("asks")[-1].cancelled.is_set)
    harness.gateway.stop()
    harness.gateway.start()
    assert harness.gateway.http().post("/mcp", json={}).status_code == 403
    harness.gateway.cli("block", "--undo", "user:alice")


@pytest.mark.parametrize("target", ["person bob", "server typo", "tool typo__x", "key typo", "user"])
def test_a_block_that_would_stop_nothing_is_refused(harness, target):
    assert harness.gateway.cli("block", *target.split()).returncode == 1


@pytest.mark.parametrize("target", ["client:dsek", "user:alcie", "tool:s__atc"])
def test_a_name_that_nobody_has_yet_is_blocked_with_a_warning(harness, target):
    done = harness.gateway.cli("block", target)
    assert (done.returncode, "may stop nothing" in done.stderr) == (0, True)
    assert harness.gateway.cli("unblock", target).returncode == 0
