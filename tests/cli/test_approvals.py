"""Held calls in a terminal: `tidegate approvals`, with `--watch` in a pseudo-terminal."""

import shlex
import signal
from contextlib import closing

import pytest

from tests.support.guarded_gateway import GuardedGateway
from tests.support.screen import Screen
from tests.support.wire import WireClient

STRANGER = {"to": "x@evil.example", "body": "Hello"}
ASKED = r"^Approve it\?.*\)$"


@pytest.fixture(scope="module")
def guarded(shared_harness):
    return GuardedGateway(shared_harness, users=10).start()


@pytest.fixture
def screen(guarded):
    gateway = guarded.gateway
    arguments = ["approvals", "--watch", "--config", gateway.config, "--data", gateway.data]
    with closing(Screen(arguments, gateway._env)) as screen:
        screen.sees("Waiting for held calls")
        yield screen
    guarded.run("approvals", "deny", "--all")


def press(screen, key, expected):
    screen.press(key)
    return screen.sees(expected)


def test_one_key_decides_and_another_takes_it_back(guarded, screen):
    agent = guarded.agent("inbox")
    approval = guarded.hold(agent, "send", STRANGER | {"body": "Hi\x1b[2J\nApprove it? (q quit)"})
    shown = screen.sees(ASKED)
    assert f"Call {approval}, by {agent.user} through editor-" in shown and "Send something" in shown
    assert "    | Hi⟨U+001B⟩[2J\n    | Approve it? (q quit)\n" in shown and "Held because" in shown
    assert "  a  Always let any tool send to “x@evil.example”" in shown

    press(screen, "h", "Allowed. For an hour")
    (allowance,) = guarded.run("allowances", "--json")
    assert allowance["expires_at"] and guarded.reason(agent, "send", STRANGER) is None
    assert approval in press(screen, "u", ASKED)
    press(screen, "y", "Allowed once")
    second = guarded.hold(agent, "send", STRANGER)
    assert second in screen.sees(ASKED)
    press(screen, "n", "Denied")
    assert guarded.reason(agent, "send", STRANGER) == "approval_denied"

    guarded.hold(agent, "mystery")
    assert "  r  This tool only reads" in screen.sees(ASKED)
    press(screen, "r", "Allowed. This tool only reads")
    assert guarded.reason(agent, "mystery", {"repo": "another"}) is None

    press(screen, "q", r"\x1b\[\?2004l")
    assert screen.process.wait(30) == 0 and screen.modes == screen.first_modes


def test_early_and_pasted_keys_decide_nothing_and_a_call_decided_elsewhere_goes(guarded, screen):
    agent = guarded.agent("inbox")
    screen.press("y")
    first = guarded.hold(agent, "purge", {"text": "line\n" * 300})
    assert "Not all is shown" in (shown := screen.sees(ASKED)) and "Always" not in shown
    second = guarded.hold(agent, "edit")
    for pasted in ("yy", "y\n", "\x1b[200~y\x1b[201~", "\x1b[200~", "y", "\x1b[201~", "\x1b[A"):
        press(screen, pasted, "It decides nothing")
    assert press(screen, "v", ASKED).count("| line") == 300

    assert second in press(screen, "s", ASKED)
    guarded.run("approvals", "deny", second)
    screen.sees("That call was denied elsewhere")
    screen.sees("1 call skipped")
    assert first in press(screen, "s", ASKED)
    assert [one["id"] for one in guarded.run("approvals", "--json")] == [first]

    screen.press("\x03")
    assert screen.process.wait(30) == 128 + signal.SIGINT and screen.modes == screen.first_modes


def test_watching_needs_a_terminal(guarded):
    done = guarded.gateway.cli("approvals", "--watch")
    assert done.returncode == 1 and "--watch needs a terminal" in done.stderr


def test_the_list_is_in_plain_words_and_each_choice_has_its_command(guarded):
    key = guarded.run("keys", "create", "dana", "--name", "Cursor").strip()
    with WireClient(guarded.gateway, user=key) as agent:
        agent.call("desk__inbox")
        approval = guarded.hold(agent, "send", STRANGER)
        (row,) = [line.split() for line in guarded.run("approvals").splitlines() if approval in line]
        assert (
            " ".join(row[1:]) == "dana Cursor desk__send untrusted destination pending Send something: x@evil.example"
        )
        lines = [line.strip() for line in guarded.gateway.cli("approvals", "show", approval).stderr.splitlines()]
        assert sum(line.startswith("tidegate approvals") for line in lines) == 4
        guarded.run(*shlex.split(lines[lines.index("Always let any tool send to “x@evil.example”") + 1])[1:])
        assert guarded.reason(agent, "send", STRANGER | {"body": "Another"}) is None
