"""A data folder that the first release made works as it did then."""

import pytest

from tests.contracts.installation import ACCOUNT_KEY, ALLOWED, APPROVED, OPEN
from tests.support.oauth import App, is_let_in
from tests.support.wire import ERAS, MODERN, WireClient, text_of, verdict_of


@pytest.fixture(scope="module")
def gateway(released):
    with released:
        yield released


def call(gateway, user, tool, arguments=None, revision=MODERN):
    with WireClient(gateway, revision, user=gateway.notes["keys"][user]) as client:
        return client.call(tool, arguments)


def test_its_keys_authenticate_unless_they_were_revoked(gateway):
    let_in = {user: is_let_in(gateway, key) for user, key in gateway.notes["keys"].items()}
    assert let_in == {"alice": True, "bob": True, "revoked": False}


def test_its_secret_has_the_same_fingerprint(gateway):
    status = gateway.run("status", "--json")
    assert status["secret_fingerprint"] == gateway.notes["secret_fingerprint"]


@pytest.mark.parametrize("revision", ERAS)
def test_its_pins_hold_a_changed_tool_and_no_other(gateway, revision):
    held = call(gateway, "bob", "desk__edit", revision=revision)
    assert verdict_of(held)["reason"] == "definition_changed"
    assert text_of(call(gateway, "bob", "desk__clock", revision=revision)) == "done"
    with WireClient(gateway, revision, user=gateway.notes["keys"]["bob"]) as bob:
        assert bob.tools()["desk__edit"]["description"] == "Edits a file."


def test_its_taint_holds_a_send_and_its_allowance_lets_one_through(gateway):
    elsewhere = {"to": "new@elsewhere.example"}
    assert verdict_of(call(gateway, "alice", "desk__send", elsewhere))["decision"] == "hold"
    assert text_of(call(gateway, "alice", "desk__send", ALLOWED)) == "done"
    assert text_of(call(gateway, "bob", "desk__send", elsewhere)) == "done"


def test_its_approval_is_spent_once_by_the_identical_call(gateway):
    assert text_of(call(gateway, "alice", "desk__send", APPROVED)) == "done"
    again = verdict_of(call(gateway, "alice", "desk__send", APPROVED))
    assert again["approval"] != gateway.notes["approved"]


def test_its_open_approval_can_be_read_and_decided(gateway):
    approval = gateway.notes["open"]
    assert verdict_of(call(gateway, "alice", "desk__send", OPEN))["approval"] == approval
    shown = gateway.run("approvals", "show", approval)
    assert OPEN["to"] in shown and "desk__inbox" in shown
    gateway.run("approvals", "approve", approval)
    assert text_of(call(gateway, "alice", "desk__send", OPEN)) == "done"


def test_its_block_stands_until_it_is_lifted(gateway):
    with WireClient(gateway, user=gateway.notes["keys"]["bob"]) as bob:
        assert bob.error("tools/call", name="desk__purge")["code"] == -32602
        gateway.run("unblock", "tool", "desk__purge")
        assert text_of(bob.call("desk__purge")) == "done"


def test_its_account_is_sent_to_the_server(gateway):
    assert text_of(call(gateway, "alice", "mail__clock")) == "done"
    assert gateway.server.received()[-1].headers["authorization"] == f"Bearer {ACCOUNT_KEY}"


def test_its_oauth_grant_is_refreshed(gateway):
    response = App(gateway, gateway.notes["oauth_client"]).refresh(gateway.notes)
    assert response.status_code == 200, response.text
    assert is_let_in(gateway, response.json())


def test_its_audit_verifies_and_goes_on(gateway):
    assert "verifies" in gateway.run("audit", "verify")
    assert len(gateway.audit()) > gateway.notes["audit_records"]
