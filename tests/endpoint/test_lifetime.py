import signal
import threading

import psutil

from tests.endpoint.echo_server import Wait, raw_connection, raw_post
from tests.support.gateway import eventually
from tests.support.wire import LEGACY, WireClient, text_of


def test_it_is_alive_at_once_and_ready_when_each_server_has_started_or_failed(serve, mock):
    slow, may_start = mock("stdio"), threading.Event()
    greet = slow.handlers["initialize"]
    slow.on("initialize")(lambda request: may_start.wait() and greet(request))
    slow.tool("only")(lambda request: "")
    gateway = serve({"slow": slow.entry, "broken": {"command": "no-such-program"}}, ready=False)
    with gateway.http(None) as stranger, gateway.http() as alice:
        assert stranger.get("/healthz").status_code == 200
        assert stranger.get("/readyz").status_code == 503
        gateway.await_log(r"slow: starting, \d+ s")
        may_start.set()
        gateway.await_log("Ready: 1 tool from 1 of 2 servers.")
        ready = stranger.get("/readyz")
        assert (ready.status_code, ready.json()) == (200, {"status": "ready"})
        servers = alice.get("/readyz").json()["servers"]
    assert (servers["slow"]["state"], servers["broken"]["state"]) == ("ready", "failed")
    assert "slow: ready, 1 tool" in gateway.log
    assert "broken: failed" in gateway.log


def test_sigterm_ends_streams_lets_calls_finish_and_leaves_no_process(serve, echo_server, mock):
    gateway, wait = serve({"shop": echo_server.entry, "local": mock("stdio").entry}), Wait(echo_server)
    children = gateway.children()
    assert children
    with (
        WireClient(gateway) as stateless,
        WireClient(gateway, LEGACY) as session,
        stateless.stream(stateless.message("subscriptions/listen", notifications={})) as listen,
        session.stream() as news,
        session.stream(wait.message(session)) as call,
    ):
        gateway.process.terminate()
        assert list(listen)[-1]["result"]["resultType"] == "complete"
        assert list(news) == []
        wait.let_go()
        assert text_of(list(call)[-1]["result"]) == "let go"
        assert gateway.process.wait(15) == 0
    assert psutil.wait_procs(children, timeout=5)[1] == []


def test_a_second_signal_fails_the_calls_that_are_left_and_still_ends_tidily(serve, echo_server):
    gateway, waits = serve({"shop": echo_server.entry}), [Wait(echo_server), Wait(echo_server)]
    with (
        WireClient(gateway) as stateless,
        WireClient(gateway, LEGACY) as session,
        raw_connection(gateway) as stalled,
        session.stream() as news,
        stateless.stream(waits[0].message(stateless)) as first,
        session.stream(waits[1].message(session)) as second,
    ):
        stalled.sendall(raw_post(stateless, {})[0])
        eventually(stateless.tools)
        gateway.process.send_signal(signal.SIGINT)
        list(news)
        gateway.process.send_signal(signal.SIGINT)
        for call in (first, second):
            assert "may have run" in list(call)[-1]["error"]["message"]
        assert gateway.process.wait(15) == 0
    assert all(wait.is_cancelled() for wait in waits)
