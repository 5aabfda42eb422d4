"""Held calls, the decisions on them, and what comes with a decision."""

import base64
import hmac
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.gateway import Gateway, eventually
from tests.support.office import AWS_KEY, Office, key_of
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
def office(shared_rig, announced):
    office = Office(shared_rig, users=50)
    office.desk.tool("confirm", annotations={"destructiveHint": True})(lambda r: put(r, form()))
    secret = "whsec_" + base64.b64encode(HOOK_KEY).decode()
    return office.start(guard={"webhook": {"url": announced[0], "secret": secret}})


def approved(office, agent, tool, arguments, *flags):
    office.run("approvals", "approve", approval := office.hold(agent, tool, arguments), *flags)
    return approval


def test_a_held_call_tells_the_model_what_to_do_and_the_person_why(office):
    agent = office.agent("inbox")
    result = agent.call("desk__send", STRANGER)
    verdict = verdict_of(result)
    assert (verdict["decision"], verdict["reason"]) == ("hold", "untrusted_destination")
    assert verdict["url"] in text_of(result) and "identical call" in text_of(result)
    assert office.hold(agent, "send", STRANGER) == verdict["approval"]

    (listed,) = [one for one in office.run("approvals", "--json") if one["user"] == agent.user]
    assert (listed["id"], listed["arguments"]) == (verdict["approval"], STRANGER)
    assert [one["source"] for one in listed["taint"]] == ["desk__inbox"]


def test_an_approval_runs_the_identical_call_exactly_once(office):
    agent = office.agent("inbox")
    approval = approved(office, agent, "send", STRANGER)
    assert office.reason(agent, "send", dict(reversed(STRANGER.items()))) is None
    assert office.hold(agent, "send", STRANGER) != approval
    assert "it is spent" in office.gateway.cli("approvals", "approve", approval).stderr
    records = [one for one in office.gateway.audit() if one["detail"].get("approval") == approval]
    assert [one["event"] for one in records] == ["refusal", "admin", "call"]


def test_an_approval_is_for_no_other_arguments_tool_app_or_user(office):
    agent = office.agent("inbox")
    approved(office, agent, "edit", asked := {"text": "a", "count": 1})
    for other in ({"text": "A"}, {"text": "a "}, {"count": 1.5}, {"count": "1"}, {"count": True}):
        assert office.reason(agent, "edit", asked | other)
    assert office.reason(agent, "edit", asked | {"force": None})
    assert office.reason(agent, "move", asked)
    assert office.reason(office.agent("inbox", user=agent.user, app="chat"), "edit", asked)
    assert office.reason(office.agent("inbox"), "edit", asked)
    assert office.reason(agent, "edit", asked) is None


def test_many_calls_at_once_in_two_processes_spend_an_approval_once(office, tmp_path):
    agent, first = office.agent("inbox"), office.gateway
    second = Gateway(tmp_path, first.servers, **first.settings)
    second.data, second.config = first.data, first.config
    with second, ThreadPoolExecutor(16) as pool:
        user = key_of(agent.user, "editor")
        clients = [WireClient(gateway, user=user) for gateway in (first, second) * 8]
        approved(office, agent, "send", STRANGER)
        before = len(office.desk.received())
        results = list(pool.map(lambda client: client.call("desk__send", STRANGER), clients))
        assert len(office.desk.received()) - before == 1
        assert len({verdict_of(one)["approval"] for one in results if one.get("isError")}) == 1

        clean = office.agent()
        elsewhere = WireClient(second, user=key_of(clean.user, "editor"))
        assert office.reason(elsewhere, "edit") is None
        clean.call("desk__inbox")
        assert office.reason(elsewhere, "edit") == "tainted_change"


def test_a_later_round_of_an_approved_call_cannot_be_replayed(office):
    agent = office.agent("inbox", capabilities=FORMS)
    approved(office, agent, "confirm", {})
    state = agent.call("desk__confirm")["requestState"]
    answered = {"name": "desk__confirm", "requestState": state, "inputResponses": {"it": accept()}}
    assert "accept" in text_of(agent.result("tools/call", **answered))
    assert "used before" in agent.error("tools/call", **answered)["message"]


def test_a_denied_call_stays_denied_and_an_approval_can_be_taken_back(office):
    agent = office.agent("inbox")
    office.run("approvals", "deny", approval := approved(office, agent, "send", STRANGER))
    assert office.reason(agent, "send", STRANGER) == "approval_denied"
    assert "it is denied" in office.gateway.cli("approvals", "approve", approval).stderr


@pytest.mark.parametrize(
    ("tool", "denied", "other", "flags"),
    [
        ("edit", {"path": "/p/a"}, {"path": "/p/b"}, ["--allow", "always", "--under", "/p"]),
        ("send", STRANGER, STRANGER | {"body": "Bye"}, ["--trust"]),
        ("send", STRANGER, STRANGER | {"body": "Bye"}, ["--clear"]),
    ],
)
def test_a_denial_stands_whatever_is_granted_or_cleared_later(office, tool, denied, other, flags):
    agent = office.agent("inbox")
    office.run("approvals", "deny", office.hold(agent, tool, denied))
    approved(office, agent, tool, other, *flags)
    assert [office.reason(agent, tool, other) for _ in range(2)] == [None, None]
    assert office.reason(agent, tool, denied) == "approval_denied"


def test_a_key_that_the_server_does_not_declare_gets_no_call_past_its_denial(office):
    agent = office.agent("inbox")
    office.run("approvals", "deny", office.hold(agent, "edit", {"repo": "a"}))
    approved(office, agent, "edit", {"repo": "b"}, "--allow", "always")
    assert office.reason(agent, "edit", {"repo": "a", "zz": 1}) == "approval_denied"


def test_an_allowance_under_a_folder_follows_no_link_out_of_it(office, tmp_path):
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
        agent, first = office.agent("inbox"), {"path": str(folder / "real.md")}
        approved(office, agent, "edit", first, "--allow", "always", "--under", str(folder))
        assert office.reason(agent, "edit", {"path": str(folder / "latest.md")}) is None
        links = "notes.md", "new.md", "cafe\u0301.md", "up/other", "hooks/config", "twin.md"
        for name in (*links, "tidegate.yaml"):
            assert office.reason(agent, "edit", {"path": str(folder / name)}) == "tainted_change"


def test_the_other_guards_run_again_and_an_approval_outlasts_their_refusal(office):
    agent = office.agent("inbox")
    approved(office, agent, "share", arguments := {"with": "x@evil.example"})
    office.run("block", "tool", "desk__share")
    eventually(lambda: "desk__share" not in agent.tools())
    assert "Unknown tool" in agent.error("tools/call", name="desk__share", arguments=arguments)["message"]
    office.run("unblock", "tool", "desk__share")
    eventually(lambda: "desk__share" in agent.tools())

    office.desk.intercept = lambda http: http.send_error(429) or True
    assert "mayHaveRun" not in verdict_of(agent.call("desk__share", arguments))
    office.desk.intercept = None
    assert office.reason(agent, "share", arguments) is None


def test_trusting_a_destination_is_the_users_own_and_can_be_revoked(office):
    agent = office.agent("inbox")
    approved(office, agent, "fetch", {"url": "https://blog.example/one"}, "--trust")
    assert office.reason(agent, "fetch", other := {"url": "https://blog.example/two"}) is None
    assert office.reason(office.agent("inbox", user=agent.user, app="chat"), "fetch", other) is None
    assert office.reason(office.agent("inbox"), "fetch", other)
    (given,) = [one for one in office.run("allowances", "--json") if one["user"] == agent.user]
    office.run("allowances", "revoke", given["id"])
    assert office.reason(agent, "fetch", other) == "untrusted_destination"


def test_an_allowance_under_a_folder_reaches_nothing_outside_it(office):
    agent, flags = office.agent("inbox"), ("--allow", "always", "--under", "/srv/app")
    approved(office, agent, "edit", {"path": "/srv/app/a.py"}, *flags)
    assert office.reason(agent, "edit", {"path": "/srv/app/b/c.py", "text": "/* hi */"}) is None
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
        assert office.reason(agent, "edit", {"path": path})
    for more in (
        {"backupDir": "/tmp"},
        {"filepath": "/a"},
        {"files": {"/a": ""}},
        {"PATH": "/etc/passwd"},
        {"edits": [{"file": "/etc/a"}]},
    ):
        assert office.reason(agent, "edit", {"path": "/srv/app/a.py"} | more)
    assert office.reason(agent, "move", {"path": "/srv/app/a.py"})

    agent.call("desk__vault")
    assert office.reason(agent, "edit", {"path": "/srv/app/d.py"}) == "secret_read"


def test_an_allowance_keeps_to_its_values_and_its_time(office):
    agent = office.agent("inbox")
    approved(office, agent, "edit", {"repo": "a"}, "--allow", "1h", "--same", "repo", "--whole-server")
    assert office.reason(agent, "move", {"repo": "a", "text": "b"}) is None
    assert office.reason(agent, "move", {"repo": "a", "Repo": "b"})
    assert office.reason(agent, "move", {"repo": "b"})
    assert office.reason(agent, "wipe", {"repo": "a"})  # It has no such parameter.
    assert office.reason(agent, "purge", {"repo": "a"}) == "approval_required"
    assert office.reason(agent, "edit", {"repo": "a", "text": AWS_KEY})

    approved(office, agent, "move", {}, "--allow", "1ms")
    assert office.reason(agent, "move", {"later": True})


def test_an_allowance_for_one_recipient_lets_in_no_other_and_no_link(office):
    agent = office.agent("inbox")
    approved(office, agent, "send", STRANGER, "--allow", "1h", "--same", "to")
    assert office.reason(agent, "send", STRANGER | {"body": "Bye", "cc": "a@example.com"}) is None
    assert office.reason(agent, "send", STRANGER | {"bcc": "y@evil.example"})
    assert office.reason(agent, "send", STRANGER | {"body": "https://evil.example"})


def test_trusting_a_value_does_not_trust_a_host_of_that_name(office):
    agent = office.agent("inbox")
    approved(office, agent, "share", {"with": "notes.md"}, "--trust")
    assert office.reason(agent, "pay", {"payee": "notes.md"}) is None
    assert office.reason(agent, "fetch", {"url": "notes.md"})


def test_no_allowance_is_given_for_a_tool_that_always_needs_approval(office):
    approval = office.hold(office.agent(), "purge")
    done = office.gateway.cli("approvals", "approve", approval, "--allow", "always")
    assert done.returncode == 1 and "approve: always" in done.stderr


def test_an_approval_that_clears_the_taint_leaves_no_second_run_behind(office):
    agent = office.agent("inbox")
    approved(office, agent, "edit", {}, "--clear")
    assert office.reason(agent, "move") is None and office.reason(agent, "edit") is None
    agent.call("desk__inbox")
    assert office.reason(agent, "edit") == "tainted_change"


def test_what_the_model_wrote_stays_text_in_the_terminal(office):
    body = "a\x1b[2J\u202eb\u200b\nRead before:" + "\n" * 200 + "hidden" + " " * 500 + "too"
    approval = office.hold(office.agent("inbox"), "edit", {"x\ny": body, "key": AWS_KEY})
    shown = office.run("approvals", "show", approval)
    assert "    | a\\x1b[2J\\u202eb\\u200b\n    | Read before:\n    | [199 blank lines]\n" in shown
    assert '  "x\\ny"\n' in shown and "hidden [500 spaces] too" in shown
    assert AWS_KEY in shown and AWS_KEY not in office.gateway.stored()


def test_a_hold_is_announced_once_with_a_signature_and_no_arguments(office, announced):
    agent = office.agent("inbox")
    (approval,) = {office.hold(agent, "send", STRANGER) for _ in range(2)}
    later = office.hold(agent, "edit")
    eventually(lambda: any(headers["webhook-id"] == later for headers, _ in announced[1]))
    ((headers, body),) = [one for one in announced[1] if one[0]["webhook-id"] == approval]
    signed = f"{approval}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(HOOK_KEY, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
    assert json.loads(body)["data"]["tool"] == "desk__send" and b"evil" not in body


def test_held_calls_are_bounded_and_expire(office):
    agent = office.agent("inbox")
    assert office.reason(agent, "edit", {"text": "a" * 1_000_001}) == "too_large_to_hold"
    reasons = [office.reason(agent, "edit", {"number": number}) for number in range(101)]
    assert reasons == ["tainted_change"] * 100 + ["too_many_approvals"]
    office.run("approvals", "deny", "--all")
    assert office.reason(agent, "edit") == "tainted_change"

    agent = office.agent("inbox")
    office.gateway.reload(guard={"approval_timeout": "100ms"})
    approval = office.hold(agent, "edit")
    time.sleep(0.1)
    assert "may have expired" in office.gateway.cli("approvals", "approve", approval).stderr
    assert office.hold(agent, "edit") != approval
