import pytest

from tests.diagnostics.doctor.reports import Report, paste
from tests.support.gateway import Gateway, command
from tests.support.wire import WireClient, verdict_of

TRIFECTA = "lethal trifecta"
LABELS = {
    "inbox": {"effect": "read", "reads": ["untrusted"]},
    "salaries": {"effect": "read", "reads": ["private"]},
    "post": {"effect": "send", "reads": [], "destinations": ["to"]},
}


@pytest.fixture
def guarded(tmp_path, mock):
    server = mock()
    for name in LABELS:
        server.tool(name)(lambda request: "")

    def make(tools=LABELS, **settings):
        return Gateway(tmp_path, {"s": server.entry | {"tools": tools}}, **settings)

    return make


def test_with_no_labels_the_trifecta_is_guarded_and_an_app_counts_as_reading_untrusted_text(guarded):
    report = Report(guarded(LABELS | {"post": {"reads": []}}))
    assert {one["level"] for one in report.findings} == {"note"}
    heading, *parts = report.fine_about(TRIFECTA).splitlines()
    assert heading.startswith("It is guarded in balanced mode")
    assert parts == [
        "  private data: s__salaries",
        "  untrusted content: whatever an AI app reads by itself, s__inbox",
        "  a way to send: s__post",
    ]


def test_the_labels_of_fifty_servers_are_summed_up_in_a_few_lines(tmp_path, mock):
    server = mock()
    for name in ("zork", "clock"):
        server.tool(name)(lambda request: "")
    entry = server.entry | {"tools": {"clock": {"effect": "read"}}}
    with Gateway(tmp_path, {f"s{number}": entry for number in range(50)}) as gateway:
        report = Report(gateway)
    counts = "50 from the config, 0 shipped, 50 inferred (50 change)."
    doubts = "50 doubtful labels: s0__zork, s1__zork, s2__zork, s3__zork, s4__zork and 45 more."
    assert report.fine_about("labels") == counts
    assert report.only("doubtful_labels")["problem"] == doubts
    assert "tidegate labels set" in report.only("doubtful_labels")["fix"]
    said = [line.strip() for line in gateway.log.splitlines() if "label" in line.lower()]
    assert [line for line in said if "--data" not in line] == [f"Labels: {counts}", doubts]
    assert "run: tidegate labels --config" in said[-1]


def test_observe_mode_leaves_it_open_and_the_mode_to_paste_guards_it(guarded):
    gateway = guarded(guard={"mode": "observe"})
    paste(gateway, Report(gateway).only("trifecta_open"))
    assert "guarded in balanced mode" in Report(gateway).fine_about(TRIFECTA)


def test_strict_mode_says_how_many_inferred_labels_wait_to_be_confirmed(tmp_path, mock):
    server = mock()
    server.tool("list_orders", annotations={"readOnlyHint": True})(lambda request: "")
    server.tool("delete_order")(lambda request: "")
    report = Report(Gateway(tmp_path, {"s": {"url": server.entry["url"]}}, guard={"mode": "strict"}))
    assert "guarded in strict mode" in report.fine_about(TRIFECTA)
    assert report.only("unlabelled_tools")["problem"].endswith("That holds back 1 tool.")


def test_a_tool_that_nobody_may_use_is_no_way_to_send(guarded):
    access = [{"allow": "*", "to": "*"}, {"deny": "s__post", "to": "*"}]
    report = Report(guarded(guard={"mode": "observe"}, access=access))
    assert report.fine_about(TRIFECTA) == "No tool that was seen gives a way to send."


def test_an_allowance_with_no_limit_opens_it_for_its_user(guarded):
    with guarded() as gateway, WireClient(gateway) as client:
        client.call("s__inbox")
        held = verdict_of(client.call("s__post", {"to": "a@example.org"}))
        gateway.cli("approvals", "approve", held["approval"], "--allow", "always")
        found = Report(gateway).only("trifecta_allowed")
    assert "alice" in found["problem"] and "tidegate allowances revoke" in found["fix"]


def test_a_server_that_could_reach_the_gateways_files_is_named_until_it_is_sandboxed(tmp_path):
    given_the_folder = command(["sh", "-c", ":", f"--root={tmp_path}"])
    gateway = Gateway(tmp_path / "gateway", {"files": given_the_folder})
    report = Report(gateway)
    assert "config and data folder" in report.only("gateway_files_in_reach")["problem"]
    assert report.only("unsandboxed")["problem"].endswith(": files.")
    paste(gateway, report.only("unsandboxed"))
    codes = {one["code"] for one in Report(gateway).findings}
    assert codes.isdisjoint({"unsandboxed", "gateway_files_in_reach", "sandbox_failed"})
