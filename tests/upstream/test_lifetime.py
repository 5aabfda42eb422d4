"""No child outlives the gateway."""

import signal

import pytest

from tests.support.gateway import eventually
from tests.support.harness import is_running


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_no_child_outlives_the_gateway(own_harness, ending):
    harness = own_harness
    harness.add("plain", "stdio")
    harness.add("wrapped", "stdio", shell='sleep 60 & "$@"; sleep 60')
    harness.add("stubborn", "stdio", shell='trap "" TERM; "$@"; sleep 60')
    harness.entries["starting"] = {"command": "sleep", "args": ["60"]}
    harness.start(ready=False)
    for name in ("plain", "wrapped", "stubborn"):
        harness.who(name)
    children = harness.gateway.children()
    assert len(children) >= 7
    pids = {child.pid for child in children}

    harness.gateway.process.send_signal(ending)
    harness.gateway.process.wait(30)
    if ending == signal.SIGTERM:
        assert not any(map(is_running, pids))
    eventually(lambda: not any(map(is_running, pids)))


def test_a_server_may_finish_up_and_its_session_is_closed_when_the_gateway_stops(own_harness):
    harness = own_harness
    harness.add("tidy", "stdio", shell='"$@"; sleep 0.1; touch saved', cwd=str(harness.folder))
    harness.add("remote")
    harness.start().gateway.stop()
    assert (harness.folder / "saved").exists()
    assert [peer.is_open for peer in harness["remote"].peers] == [False]


def test_a_slow_start_is_shown_and_holds_up_no_other_server(own_harness):
    harness = own_harness
    gate = 'echo downloading >&2; until [ -e go ]; do sleep 0.1; done; exec "$@"'
    slow = [f"slow-{number}" for number in range(5)]
    for name in slow:
        harness.add(name, "stdio", shell=gate, cwd=str(harness.folder))
    harness.add("quick", "stdio")
    harness.start(ready=False)
    harness.who("quick")
    harness.gateway.await_log(r"slow-0: starting, \d+ s: downloading")
    assert harness.state("slow-0") == "starting"
    assert harness.client().http.get("/readyz").status_code == 503
    (harness.folder / "go").touch()
    harness.gateway.await_log("Ready: 12 tools from 6 of 6")
    assert [len(harness[name].peers) for name in slow] == [1] * len(slow)
