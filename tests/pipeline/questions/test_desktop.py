"""A held call of an app on a desktop waits, while the gateway notifies the person and opens the page."""

import json
import os
import re
import sys
from contextlib import closing
from http.client import HTTPConnection

import httpx2
import pytest

from tests.pipeline.questions.connected import AppWindow, connected, fresh
from tests.pipeline.questions.test_approval_forms import assert_says_how_to_go_on
from tests.support.desktop import Desktop, press
from tests.support.gateway import eventually
from tests.support.wire import ERAS, text_of, verdict_of
from tidegate.core.platform import desktop as platform_desktop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The stand-ins are for a Linux desktop's programs.")


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    limits = {"max_in_flight": 25}
    with connected(tmp_path_factory.mktemp("desktop"), ("gemini",), clock=True, limits=limits) as setup:
        yield setup


@pytest.fixture
def desktop(tmp_path):
    return Desktop(tmp_path / "desktop")


def gemini(setup, desktop, *arguments, **options):
    return AppWindow(setup, "gemini", *arguments, capabilities={}, **desktop.env | options)


def start_waiting(window, arguments):
    """Start a held call, and return its id once it has said that it waits."""
    token = arguments["note"]
    request_id = window.start_call("desk__edit", arguments, _meta={"progressToken": token})
    window.wait_for(lambda message: message.get("params", {}).get("progressToken") == token)
    return request_id


def shown_id(desktop, number=1):
    return re.search(r"/approvals/(\w+)", eventually(lambda: desktop.runs("notify-send")[number - 1 :])[0])[1]


@pytest.mark.parametrize("revision", ERAS)
def test_one_click_lets_the_waiting_call_run_once(setup, desktop, revision):
    arguments = fresh()
    with gemini(setup, desktop, revision, GEMINI_API_KEY="the-apps-own-secret") as window:
        request_id, link = start_waiting(window, arguments), desktop.page()
        assert setup.runs(arguments) == 0
        assert arguments["note"] in press(link, " once")
        assert text_of(window.result(request_id)) == "edited"
    assert setup.runs(arguments) == 1
    progress = [message["params"]["progress"] for message in window.heard if "params" in message]
    assert progress == sorted(set(progress)) and progress[-1] == 1
    (notification,) = desktop.runs("notify-send")
    assert "Gemini CLI is waiting" in notification
    assert link.partition("ticket=")[2] not in f"{window.heard} {notification} {setup.gateway.stored()}"
    assert "the-apps-own-secret" not in (desktop.folder / "xdg-open.env").read_text()
    assert httpx2.get(link, trust_env=False).status_code == 403


def test_a_waiting_call_passes_the_guards_again_and_each_later_hold_is_shown(setup, desktop):
    with gemini(setup, desktop) as window:
        request_id = start_waiting(window, fresh())
        setup.decide("deny", shown_id(desktop))
        assert verdict_of(window.result(request_id))["reason"] == "approval_denied"
        request_id = start_waiting(window, arguments := fresh())
        assert setup.gateway.cli("block", "tool", "desk__edit").returncode == 0
        setup.decide("approve", shown_id(desktop, 2))
        assert "error" in window.wait_for(lambda message: message.get("id") == request_id)
        assert setup.gateway.cli("unblock", "tool", "desk__edit").returncode == 0
        assert setup.runs(arguments) == 0


def test_a_flood_makes_one_alert_and_holds_up_no_other_call(setup, desktop):
    with gemini(setup, desktop) as window:
        waiting = [start_waiting(window, fresh()) for _ in range(30)]
        assert text_of(window.call("desk__look", {})) == "seen"
        assert desktop.page() and shown_id(desktop)
        assert len(desktop.runs("xdg-open")) == len(desktop.runs("notify-send")) == 1
        setup.gateway.advance(4)
        waiting.append(start_waiting(window, later := fresh()))
        setup.gateway.advance(15)
        press(desktop.page(2), " once")
        assert (text_of(window.result(waiting.pop())), setup.runs(later)) == ("edited", 1)
    for request_id in waiting:  # The window has closed.
        assert_says_how_to_go_on(window.result(request_id))
    assert len(desktop.runs("xdg-open")) == 2
    setup.decide("deny", "--all")


def test_the_wait_ends_before_the_apps_own_timeout(setup, desktop):
    settings = json.loads((path := setup.home / ".gemini/settings.json").read_text())
    settings["mcpServers"]["tidegate"]["timeout"] = 100_000
    before, _ = path.read_text(), path.write_text(json.dumps(settings))
    with gemini(setup, desktop) as window:
        path.write_text(before)
        request_id = start_waiting(window, arguments := fresh())
        setup.gateway.advance(11)
        window.wait_for(lambda message: "progress" in message.get("params", ()), since=len(window.heard))
        setup.gateway.advance(75)
        assert_says_how_to_go_on(result := window.result(request_id))
        setup.decide("approve", verdict_of(result)["approval"])
        assert text_of(window.call("desk__edit", arguments)) == "edited"


@pytest.mark.parametrize("revision", ERAS)
def test_a_cancelled_call_does_not_run_when_it_is_approved(setup, desktop, revision):
    with gemini(setup, desktop, revision) as window:
        window.send(method="notifications/cancelled", params={"requestId": start_waiting(window, arguments := fresh())})
        window.call("desk__look", {})
        setup.decide("approve", shown_id(desktop))
        assert text_of(window.call("desk__edit", arguments)) == "edited"
        assert setup.runs(arguments) == 1


def test_the_other_calls_of_a_batch_run_meanwhile(setup, desktop):
    calls = [{"name": "desk__edit", "arguments": fresh()}, {"name": "desk__look", "arguments": fresh()}]
    with gemini(setup, desktop, flags=["--search"]) as window:
        request_id = window.start_call("call_tools", {"calls": calls})
        eventually(lambda: setup.runs(calls[1]["arguments"]))
        press(desktop.page(), " once")
        assert list(map(text_of, window.result(request_id)["structuredContent"]["results"])) == ["edited", "seen"]


@pytest.mark.parametrize(
    ("programs", "env"),
    [({}, {}), ({"xdg-open": 3, "notify-send": 1}, {}), (None, {"CI": "true"}), (None, {"DISPLAY": ""})],
)
def test_where_nothing_can_be_shown_the_call_does_not_wait(setup, tmp_path, programs, env):
    with gemini(setup, desktop := Desktop(tmp_path, programs), **env) as window:
        assert_says_how_to_go_on(window.call("desk__edit", fresh()))
    assert len(desktop.runs("xdg-open")) == bool(programs)


def test_the_windows_own_browser_comes_first(setup, tmp_path):
    desktop = Desktop(tmp_path, {"xdg-open": 0, "broken": 1, "mine": 0})
    with gemini(setup, desktop, BROWSER="missing:broken:mine --new-tab %s") as window:
        request_id = start_waiting(window, fresh())
        press(eventually(lambda: desktop.runs("mine"))[0].removeprefix("--new-tab "), " once")
        assert text_of(window.result(request_id)) == "edited"
    assert desktop.runs("xdg-open") == []


def test_a_shutdown_ends_the_wait_with_the_holds_text(tmp_path, desktop):
    with connected(tmp_path, ("gemini",)) as setup, gemini(setup, desktop) as window:
        request_id = start_waiting(window, fresh())
        setup.gateway.stop()
        assert_says_how_to_go_on(window.result(request_id))


@pytest.mark.skipif(os.getuid() != 0, reason="Only root can give a socket to another user.")
def test_another_user_of_the_machine_cannot_use_the_link_or_spend_it(setup, desktop):
    with gemini(setup, desktop) as window:
        request_id, link = start_waiting(window, fresh()), desktop.page()
        with closing(HTTPConnection("127.0.0.1", setup.gateway.port)) as other:
            other.connect()
            os.fchown(other.sock.fileno(), 4242, 4242)
            other.request("GET", link.removeprefix(setup.gateway.url("")))
            assert other.getresponse().status == 403
        press(link, " once")
        assert text_of(window.result(request_id)) == "edited"


@pytest.mark.parametrize(
    ("environment", "is_complete", "expected"),
    [({}, True, True), ({}, False, False), ({"SSH_CONNECTION": "a"}, True, False), ({"CI": "1"}, True, False)],
)
def test_a_mac_is_a_desktop_outside_ssh(monkeypatch, environment, is_complete, expected):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert platform_desktop.has_desktop(environment, is_complete=is_complete) is expected
