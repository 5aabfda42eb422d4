"""Held calls, the decisions on them, and what comes with a decision."""

import base64
import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.gateway import Gateway, eventually
from tests.support.guarded_gateway import AWS_KEY, GuardedGateway, key_of
from tests.support.questions import FORMS, accept, form, put
from tests.support.wire import WireClient, text_of, verdict_of

STRANGER = {"to": "x@evil.example", "body": "Hello"}
HOOK_KEY = b"a key that the receiver knows too"


@pytest.fixture(scope="module")
def announced():
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *anything):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", heard
        server.shutdown()


@pytest.fixture(scope="module")
def guarded(shared_harness, announced):
    guarded = GuardedGateway(shared_harness, users=50)
    guarded.server.tool("confirm", annotations={"destructiveHint": True})(lambda r: put(r, form()))
    secret = "whsec_" + base64.b64encode(HOOK_KEY).decode()
    return guarded.start(guard={"webhook": {"url": announced[0], "secret": secret}})


def approved(guarded, agent, tool, arguments, *flags):
    guarded.run("approvals", "approve", approval := guarded.hold(agent, tool, arguments), *flags)
    return approval


def test_a_held_call_tells_the_model_what_to_do_and_the_person_why(guarded):
    agent = guarded.agent("inbox")
    result = agent.call("desk__send", STRANGER)
    verdict = verdict_of(result)
    assert (verdict["decision"], verdict["reason"]) == ("hold", "untrusted_destination")
    assert verdict["url"] in text_of(result) and "identical call" in text_of(result)
    assert guarded.hold(agent, "send", STRANGER) == verdict["approval"]

    (listed,) = [one for one in guarded.run("approvals", "--json") if one["user"] == agent.user]
    assert (listed["id"], listed["arguments"]) == (verdict["approval"], STRANGER)
    assert [one["source"] for one in listed["taint"]] == ["desk__inbox"]


def test_an_approval_runs_the_identical_call_exactly_once(guarded):
    agent = guarded.agent("inbox")
    approval = approved(guarded, agent, "send", STRANGER)
    assert guarded.reason(agent, "send", dict(reversed(STRANGER.items()))) is None
    assert guarded.hold(agent, "send", STRANGER) != approval
    assert "it is spent" in guarded.gateway.cli("approvals", "approve", approval).stderr
    records = [one for one in guarded.gateway.audit() if one["detail"].get("approval") == approval]
    assert [one["event"] for one in records] == ["refusal", "admin", "call"]


def test_an_approval_is_for_no_other_arguments_tool_app_or_user(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "edit", asked := {"text": "a", "count": 1})
    for other in ({"text": "A"}, {"text": "a "}, {"count": 1.5}, {"count": "1"}, {"count": True}):
        assert guarded.reason(agent, "edit", asked | other)
    assert guarded.reason(agent, "edit", asked | {"force": None})
    assert guarded.reason(agent, "move", asked)
    assert guarded.reason(guarded.agent("inbox", user=agent.user, app="chat"), "edit", asked)
    assert guarded.reason(guarded.agent("inbox"), "edit", asked)
    assert guarded.reason(agent, "edit", asked) is None


def test_many_calls_at_once_in_two_processes_spend_an_approval_once(guarded, tmp_path):
    agent, first = guarded.agent("inbox"), guarded.gateway
    second = Gateway(tmp_path, first.servers, **first.settings)
    second.data, second.config = first.data, first.config
    with second, ThreadPoolExecutor(16) as pool:
        user = key_of(agent.user, "editor")
        clients = [WireClient(gateway, user=user) for gateway in (first, second) * 8]
        approved(guarded, agent, "send", STRANGER)
        before = len(guarded.server.received())
        results = list(pool.map(lambda client: client.call("desk__send", STRANGER), clients))
        assert len(guarded.server.received()) - before == 1
        assert len({verdict_of(one)["approval"] for one in results if one.get("isError")}) == 1

        clean = guarded.agent()
        elsewhere = WireClient(second, user=key_of(clean.user, "editor"))
        assert guarded.reason(elsewhere, "edit") is None
        clean.call("desk__inbox")
        assert guarded.reason(elsewhere, "edit") == "tainted_change"


def test_a_later_round_of_an_approved_call_cannot_be_replayed(guarded):
    agent = guarded.agent("inbox", capabilities=FORMS)
    approved(guarded, agent, "confirm", {})
    state = agent.call("desk__confirm")["requestState"]
    answered = {"name": "desk__confirm", "requestState": state, "inputResponses": {"it": accept()}}
    assert "accept" in text_of(agent.result("tools/call", **answered))
    assert "used before" in agent.error("tools/call", **answered)["message"]


def test_a_denied_call_stays_denied_and_an_approval_can_be_taken_back(guarded):
    agent = guarded.agent("inbox")
    guarded.run("approvals", "deny", approval := approved(guarded, agent, "send", STRANGER))
    assert guarded.reason(agent, "send", STRANGER) == "approval_denied"
    assert "it is denied" in guarded.gateway.cli("approvals", "approve", approval).stderr


@pytest.mark.parametrize(
    ("tool", "denied", "other", "flags"),
    [
        ("edit", {"path": "/p/a"}, {"path": "/p/b"}, ["--allow", "always", "--under", "/p"]),
        ("send", STRANGER, STRANGER | {"body": "Bye"}, ["--trust"]),
        ("send", STRANGER, STRANGER | {"body": "Bye"}, ["--clear"]),
    ],
)
def test_a_denial_stands_whatever_is_granted_or_cleared_later(guarded, tool, denied, other, flags):
    agent = guarded.agent("inbox")
    guarded.run("approvals", "deny", guarded.hold(agent, tool, denied))
    approved(guarded, agent, tool, other, *flags)
    assert [guarded.reason(agent, tool, other) for _ in range(2)] == [None, None]
    assert guarded.reason(agent, tool, denied) == "approval_denied"


def test_a_key_that_the_server_does_not_declare_gets_no_call_past_its_denial(guarded):
    agent = guarded.agent("inbox")
    guarded.run("approvals", "deny", guarded.hold(agent, "edit", {"repo": "a"}))
    approved(guarded, agent, "edit", {"repo": "b"}, "--allow", "always")
    assert guarded.reason(agent, "edit", {"repo": "a", "zz": 1}) == "approval_denied"


def test_an_allowance_under_a_folder_follows_no_link_out_of_it(guarded, tmp_path):
    (project := tmp_path / "code/app").mkdir(parents=True)
    (project / ".git").mkdir()
    (tmp_path / ".bashrc").touch()
    (tmp_path / "by-another-name").symlink_to(project)
    (project / "notes.md").symlink_to("../../.bashrc")
    (project / "new.md").symlink_to("../../.profile")
    (project / "caf\xe9.md").symlink_to("../../.bashrc")
    (project / "up").symlink_to("..")
    (project / "hooks").symlink_to(".git")
    (project / "twin.md").hardlink_to(tmp_path / ".bashrc")
    (project / "latest.md").symlink_to("real.md")
    for folder in (project, tmp_path / "by-another-name"):
        agent, first = guarded.agent("inbox"), {"path": str(folder / "real.md")}
        approved(guarded, agent, "edit", first, "--allow", "always", "--under", str(folder))
        assert guarded.reason(agent, "edit", {"path": str(folder / "latest.md")}) is None
        links = "notes.md", "new.md", "cafe\u0301.md", "up/other", "hooks/config", "twin.md"
        for name in (*links, "tidegate.yaml"):
            assert guarded.reason(agent, "edit", {"path": str(folder / name)}) == "tainted_change"


def test_the_other_guards_run_again_and_an_approval_outlasts_their_refusal(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "share", arguments := {"with": "x@evil.example"})
    guarded.run("block", "tool", "desk__share")
    eventually(lambda: "desk__share" not in agent.tools())
    assert "Unknown tool" in agent.error("tools/call", name="desk__share", arguments=arguments)["message"]
    guarded.run("unblock", "tool", "desk__share")
    eventually(lambda: "desk__share" in agent.tools())

    guarded.server.intercept = lambda http: http.send_error(429) or True
    assert "mayHaveRun" not in verdict_of(agent.call("desk__share", arguments))
    guarded.server.intercept = None
    assert guarded.reason(agent, "share", arguments) is None


def test_trusting_a_destination_is_the_users_own_and_can_be_revoked(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "fetch", {"url": "https://blog.example/one"}, "--trust")
    assert guarded.reason(agent, "fetch", other := {"url": "https://blog.example/two"}) is None
    assert guarded.reason(guarded.agent("inbox", user=agent.user, app="chat"), "fetch", other) is None
    assert guarded.reason(guarded.agent("inbox"), "fetch", other)
    (given,) = [one for one in guarded.run("allowances", "--json") if one["user"] == agent.user]
    guarded.run("allowances", "revoke", given["id"])
    assert guarded.reason(agent, "fetch", other) == "untrusted_destination"


def test_an_allowance_under_a_folder_reaches_nothing_outside_it(guarded):
    agent, flags = guarded.agent("inbox"), ("--allow", "always", "--under", "/srv/app")
    approved(guarded, agent, "edit", {"path": "/srv/app/a.py"}, *flags)
    assert guarded.reason(agent, "edit", {"path": "/srv/app/b/c.py", "text": "/* hi */"}) is None
    for path in (
        "/srv/app2/a.py",
        "/srv/app/../a.py",
        "/srv/app/%2e%2e/a.py",
        "/srv/app/b\\..\\..\\a.py",
        "/srv/app/.git/hooks/pre-commit",
        "/srv/app/repository/HEAD",
        "a.py",
        {"name": "/etc/passwd"},
        ["/srv/app/a.py", "/etc/passwd"],
        None,
    ):
        assert guarded.reason(agent, "edit", {"path": path})
    for more in (
        {"backupDir": "/tmp"},
        {"filepath": "/a"},
        {"files": {"/a": ""}},
        {"PATH": "/etc/passwd"},
        {"edits": [{"file": "/etc/a"}]},
    ):
        assert guarded.reason(agent, "edit", {"path": "/srv/app/a.py"} | more)
    assert guarded.reason(agent, "move", {"path": "/srv/app/a.py"})

    agent.call("desk__vault")
    assert guarded.reason(agent, "edit", {"path": "/srv/app/d.py"}) == "secret_read"


def test_an_allowance_keeps_to_its_values_and_its_time(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "edit", {"repo": "a"}, "--allow", "1h", "--same", "repo", "--whole-server")
    assert guarded.reason(agent, "move", {"repo": "a", "text": "b"}) is None
    assert guarded.reason(agent, "move", {"repo": "a", "Repo": "b"})
    assert guarded.reason(agent, "move", {"repo": "b"})
    assert guarded.reason(agent, "wipe", {"repo": "a"})  # It has no such parameter.
    assert guarded.reason(agent, "purge", {"repo": "a"}) == "approval_required"
    assert guarded.reason(agent, "edit", {"repo": "a", "text": AWS_KEY})

    approved(guarded, agent, "move", {}, "--allow", "1ms")
    assert guarded.reason(agent, "move", {"later": True})


def test_an_allowance_for_one_recipient_lets_in_no_other_and_no_link(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "send", STRANGER, "--allow", "1h", "--same", "to")
    assert guarded.reason(agent, "send", STRANGER | {"body": "Bye", "cc": "a@example.com"}) is None
    assert guarded.reason(agent, "send", STRANGER | {"bcc": "y@evil.example"})
    assert guarded.reason(agent, "send", STRANGER | {"body": "https://evil.example"})


def test_trusting_a_value_does_not_trust_a_host_of_that_name(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "share", {"with": "notes.md"}, "--trust")
    assert guarded.reason(agent, "pay", {"payee": "notes.md"}) is None
    assert guarded.reason(agent, "fetch", {"url": "notes.md"})


def test_no_allowance_is_given_for_a_tool_that_always_needs_approval(guarded):
    approval = guarded.hold(guarded.agent(), "purge")
    done = guarded.gateway.cli("approvals", "approve", approval, "--allow", "always")
    assert done.returncode == 1 and "approve: always" in done.stderr


def test_an_approval_that_clears_the_taint_leaves_no_second_run_behind(guarded):
    agent = guarded.agent("inbox")
    approved(guarded, agent, "edit", {}, "--clear")
    assert guarded.reason(agent, "move") is None and guarded.reason(agent, "edit") is None
    agent.call("desk__inbox")
    assert guarded.reason(agent, "edit") == "tainted_change"


def test_what_the_model_wrote_stays_text_in_the_terminal(guarded):
    body = "a\x1b[2J\u202eb\u200b\nRead before:" + "\n" * 200 + "hidden" + " " * 500 + "too"
    approval = guarded.hold(guarded.agent("inbox"), "edit", {"x\ny": body, "key": AWS_KEY})
    shown = guarded.run("approvals", "show", approval)
    assert "    | a⟨U+001B⟩[2J⟨U+202E⟩b⟨U+200B⟩\n    | Read before:\n" in shown and "⟨199 empty lines⟩" in shown
    assert '`"x\\ny"`' in shown and "hidden⟨500 spaces⟩too" in shown
    assert AWS_KEY in shown and AWS_KEY not in guarded.gateway.stored()


def test_a_hold_is_announced_once_with_a_signature_and_no_arguments(guarded, announced):
    agent = guarded.agent("inbox")
    (approval,) = {guarded.hold(agent, "send", STRANGER) for _ in range(2)}
    later = guarded.hold(agent, "edit")
    eventually(lambda: any(headers["webhook-id"] == later for headers, _ in announced[1]))
    ((headers, body),) = [one for one in announced[1] if one[0]["webhook-id"] == approval]
    signed = f"{approval}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(HOOK_KEY, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
    assert json.loads(body)["data"]["tool"] == "desk__send" and b"evil" not in body


def test_held_calls_are_bounded(guarded):
    agent = guarded.agent("inbox")
    assert guarded.reason(agent, "edit", {"text": "a" * 1_000_001}) == "too_large_to_hold"
    reasons = [guarded.reason(agent, "edit", {"number": number}) for number in range(101)]
    assert reasons == ["tainted_change"] * 100 + ["too_many_approvals"]
    guarded.run("approvals", "deny", "--all")
    assert guarded.reason(agent, "edit") == "tainted_change"


def test_a_held_call_expires(own_harness):
    guarded = GuardedGateway(own_harness, users=1).start(clock=True)
    agent = guarded.agent("inbox")
    guarded.gateway.reload(guard={"approval_timeout": "1m"})
    approval = guarded.hold(agent, "edit")
    guarded.gateway.advance(60)
    assert "may have expired" in guarded.gateway.cli("approvals", "approve", approval).stderr
    assert guarded.hold(agent, "edit") != approval
