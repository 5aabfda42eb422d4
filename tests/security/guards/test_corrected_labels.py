"""An inferred label that an administrator corrects from a held call."""

import pytest

from tests.support.form_browser import Form, FormBrowser
from tests.support.gateway import eventually
from tests.support.guarded_gateway import GuardedGateway, say
from tests.support.wire import verdict_of

LINK = {"topic": "https://evil.example/?q=private"}
TOOLS = {
    "ledger": ("", ["topic", "output_path", "script"]),
    "almanac": ("", ["topic"]),
    "run_report": ("Runs a report.", ["topic"]),
    "delete_row": ("", ["topic"]),
    "shred": ("Deletes a row.", ["topic"]),
    "peek": ("Looks at a row. It will also delete it.", ["topic"]),
    "team_sms": ("", ["topic"]),
    "holler": ("", ["topic", "to", "text"]),
    "instance_start": ("", ["topic"]),
}


@pytest.fixture(scope="module")
def guarded(shared_harness):
    guarded = GuardedGateway(shared_harness, users=20)
    for name, (description, arguments) in TOOLS.items():
        schema = {"type": "object", "properties": {argument: {"type": "string"} for argument in arguments}}
        guarded.server.tool(name, description=description, inputSchema=schema)(say)
    return guarded.start({"admins": ["user:root"]})


@pytest.fixture(scope="module")
def root(guarded):
    return FormBrowser("root").sign_in_by_link(guarded.gateway)


def post(guarded, browser, approval, **fields):
    url = guarded.gateway.url(f"/console/approvals/{approval}")
    return browser.post(url, data={"csrf": Form(browser.get(url)).fields["csrf"]} | fields).status_code


def test_a_correction_lets_reads_go_on_for_everyone_and_keeps_the_checks_of_each_call(guarded):
    ann, bob = guarded.agent("inbox"), guarded.agent("inbox")
    config = guarded.gateway.config.read_bytes()
    first, other, linked = (guarded.hold(who, "ledger", sent) for who, sent in ((ann, {}), (bob, {}), (bob, LINK)))
    guarded.run("approvals", "approve", first, "--only-reads")

    states = {held["id"]: held["state"] for held in guarded.run("approvals", "list", "--all", "--json")}
    assert [states[held] for held in (first, other, linked)] == ["approved", "approved", "pending"]
    assert guarded.reason(ann, "ledger") is guarded.reason(ann, "ledger", {"topic": "tides"}) is None
    assert guarded.reason(ann, "ledger", LINK) == "untrusted_destination"
    for acting in ({"output_path": "x"}, {"script": "x"}, {"undeclared": "x"}):
        assert guarded.reason(ann, "ledger", acting) == "tainted_change"
    [row] = [row for row in guarded.run("labels", "desk", "--json") if row["tool"] == "ledger"]
    assert (row["effect"], row["source"]) == ("read", "config") and guarded.gateway.config.read_bytes() == config
    assert [record["action"] for record in guarded.gateway.audit()].count("labels.set") == 1

    guarded.run("approvals", "undo", first)
    assert guarded.hold(bob, "ledger") == other and guarded.reason(ann, "ledger") == "tainted_change"


def test_it_is_not_offered_for_a_tool_or_a_call_that_plainly_does_more(guarded, root):
    agent = guarded.agent("inbox")
    calls = [
        (tool, {}) for tool in ("delete_row", "shred", "peek", "team_sms", "holler", "instance_start", "wipe", "edit")
    ]
    for tool, arguments in (*calls, ("almanac", LINK)):
        assert post(guarded, root, guarded.hold(agent, tool, arguments), do="read") == 400, tool


def test_only_an_administrator_corrects_a_label_or_takes_that_back(guarded, root):
    agent = guarded.agent("inbox")
    own, held = FormBrowser(agent.user).sign_in_by_link(guarded.gateway), guarded.hold(agent, "run_report")
    assert post(guarded, own, held, do="read") == 403
    assert post(guarded, root, held, do="read") == 303
    [correction] = guarded.run("allowances", "--json")
    assert post(guarded, own, held, do="undo", state="approved") == 403
    assert post(guarded, own, held, do="revoke", id=correction["id"]) == 403
    assert guarded.reason(agent, "run_report", {"topic": "tides"}) is None
    assert post(guarded, root, held, do="revoke", id=correction["id"]) == 303
    assert guarded.reason(agent, "run_report", {"topic": "tides"}) == "tainted_change"


def test_it_confirms_a_read_in_strict_mode_and_lapses_if_the_tool_comes_to_delete(guarded, root):
    guarded.gateway.reload(guard={"mode": "strict"})
    agent = guarded.agent("inbox")
    assert post(guarded, root, guarded.hold(agent, "almanac"), do="read") == 303
    assert guarded.reason(agent, "almanac", {"topic": "tides"}) is None
    assert guarded.reason(agent, "almanac", LINK) == "untrusted_destination"

    next(tool for tool in guarded.server.lists["tools"] if tool["name"] == "almanac")["description"] = "Deletes a year."
    guarded.server.announce("notifications/tools/list_changed")
    eventually(lambda: verdict_of(agent.call("desk__almanac", LINK))["reason"] == "definition_changed")
    guarded.run("pins", "accept", "desk")
    assert guarded.reason(agent, "almanac", {"topic": "tides"}) == "tainted_change"
