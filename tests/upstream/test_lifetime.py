"""No child outlives the gateway."""

import signal

import pytest

from tests.support.gateway import eventually
from tests.support.rig import is_running


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_no_child_outlives_the_gateway(own_rig, ending):
    rig = own_rig
    rig.add("plain", "stdio")
    rig.add("wrapped", "stdio", shell='sleep 60 & "$@"; sleep 60')
    rig.add("stubborn", "stdio", shell='trap "" TERM; "$@"; sleep 60')
    rig.entries["starting"] = {"command": "sleep", "args": ["60"]}
    rig.start(ready=False)
    for name in ("plain", "wrapped", "stubborn"):
        rig.who(name)
    children = rig.gateway.children()
    assert len(children) >= 7
    pids = {child.pid for child in children}

    rig.gateway.process.send_signal(ending)
    rig.gateway.process.wait(30)
    if ending == signal.SIGTERM:
        assert not any(map(is_running, pids))
    eventually(lambda: not any(map(is_running, pids)))


def test_a_server_may_finish_up_and_its_session_is_closed_when_the_gateway_stops(own_rig):
    rig = own_rig
    rig.add("tidy", "stdio", shell='"$@"; sleep 0.1; touch saved', cwd=str(rig.folder))
    rig.add("remote")
    rig.start().gateway.stop()
    assert (rig.folder / "saved").exists()
    assert [peer.is_open for peer in rig["remote"].peers] == [False]


def test_a_slow_start_is_shown_and_holds_up_no_other_server(own_rig):
    rig = own_rig
    gate = 'echo downloading >&2; until [ -e go ]; do sleep 0.1; done; exec "$@"'
    slow = [f"slow-{number}" for number in range(5)]
    for name in slow:
        rig.add(name, "stdio", shell=gate, cwd=str(rig.folder))
    rig.add("quick", "stdio")
    rig.start(ready=False)
    rig.who("quick")
    rig.gateway.await_log(r"slow-0: starting, \d+ s: downloading")
    assert rig.state("slow-0") == "starting"
    assert rig.client().http.get("/readyz").status_code == 503
    (rig.folder / "go").touch()
    rig.gateway.await_log("Ready: 12 tools from 6 of 6")
    assert [len(rig[name].peers) for name in slow] == [1] * len(slow)
