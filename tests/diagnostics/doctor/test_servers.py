import psutil
import pytest
import trustme

from tests.diagnostics.doctor.reports import Report
from tests.support import prefork
from tests.support.gateway import Gateway, command
from tests.support.harness import hang
from tests.support.listeners import free_port
from tests.upstream.accounts.protected_server import protect
from tests.upstream.network import tls_front

SECRET = "token-0123456789"
LAST_WORDS = r'printf "no \033[31m%s\n" "$TOKEN" >&2; exit 3'


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness, folder = shared_harness, shared_harness.folder
    harness.entries["mail"] = command([prefork.sdk_python(), "-m", "tidegate.examples.mail", folder / "out"])
    harness.entries["missing"] = command(["no-such-program"])
    harness.entries["folder"] = command([folder])
    harness.entries["astray"] = command(["cat"], cwd="nowhere")
    harness.entries["exits"] = command(["sh", "-c", LAST_WORDS], env={"TOKEN": SECRET})
    harness.entries["slow"] = command(["sleep", "600"], start_timeout="100ms")
    harness.entries["boxed"] = command(["cat"], sandbox={"read": ["/no/such/folder"]})
    harness.entries["down"] = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    certificate = trustme.CA().issue_cert("127.0.0.1")
    port = harness.enter_context(tls_front(certificate, harness.mock("stranger").port))
    harness.entries["stranger"] = {"url": f"https://127.0.0.1:{port}/mcp"}
    locked = harness.add("locked", headers={"Authorization": f"Bearer {SECRET}"})
    locked.intercept = lambda http: http.reply(401, {})
    harness.add("elsewhere").intercept = lambda http: http.reply(404, {})
    protect(harness.add("personal"), f"http://127.0.0.1:{free_port()}")
    harness.add("empty").lists["tools"].clear()
    odd = harness.add("odd", tools={"atc": {"hide": True}})
    odd.tool("who")(hang)
    odd.tool(f"{SECRET}\x1b[2J\nerror")(hang)
    odd.tool(f"use-{SECRET}")(hang)
    harness.gateway = Gateway(folder / "gateway", harness.entries)
    return harness


@pytest.fixture(scope="module")
def report(harness):
    return Report(
        harness.gateway,
    )


@pytest.mark.parametrize(
    ("server", "level", "code", "said", "fix"),
    [
        ("missing", "error", "program_missing", "no-such-program", "command: /PATH"),
        ("folder", "error", "program_unusable", "Permission denied", "chmod +x"),
        ("astray", "error", "cwd_missing", "not a folder", "`cwd`"),
        ("exits", "error", "server_exits", r"| no \x1b[31m[hidden]", "env:"),
        ("slow", "error", "start_timeout", "0.1 s", "start_timeout: 60s"),
        ("boxed", "error", "sandbox_failed", "cannot start", "."),
        ("down", "error", "unreachable", "connection refused", "Start the server"),
        ("stranger", "error", "tls_failed", "not trusted", "SSL_CERT_FILE"),
        ("locked", "error", "credentials_refused", "401", "Authorization"),
        ("elsewhere", "error", "wrong_url", "404", "/mcp"),
        ("personal", "warning", "account_not_connected", "account", "`tidegate login personal`"),
        ("empty", "warning", "no_tools", "no tools", "`args`"),
        ("odd", "warning", "left_out", "who: an earlier one has the same name", "hide: true"),
        ("odd", "warning", "unknown_tool", "`atc`", "`act`"),
    ],
)
def test_each_fault_of_a_server_is_named_with_its_fix(report, server, level, code, said, fix):
    found = report.about(server)[code]
    assert (found["level"], said in found["problem"], fix in found["fix"]) == (level, True, True)


def test_a_server_that_works_is_called_fine_while_the_others_fail_the_command(report):
    assert (report.status, report.about("mail")) == (1, {})
    assert "Ready" in report.fine_about("mail")


def test_no_tool_is_called_and_nothing_shows_a_secret_or_acts_on_the_terminal(harness, report):
    assert [call for mock in harness.mocks.values() for call in mock.received()] == []
    assert SECRET not in report.text
    assert not any("\x1b" in one["problem"] + one["fix"] for one in report.findings)


def test_servers_that_hang_are_given_up_on_and_leave_no_process(tmp_path, mock):
    (mute := mock()).on("tools/list")(hang)
    hangs = command(["sh", "-c", "while :; do sleep 1; done", tmp_path / "marker"])
    report = Report(Gateway(tmp_path, {"hangs": hangs, "mute": mute.entry}), "--timeout", 1)
    assert [one["subject"] for one in report.all("server_silent")] == ["hangs", "mute"]
    lines = [one.info["cmdline"] or () for one in psutil.process_iter(["cmdline"])]
    assert not any(str(tmp_path / "marker") in line for line in lines)


def test_the_report_at_start_up_hides_a_secret_in_a_tools_name(tmp_path, mock):
    (odd := mock()).tool(f"{SECRET}\n")(hang)
    odd.tool(f"use-{SECRET}")(hang)
    entry = odd.entry | {"headers": {"X-Key": SECRET}, "tools": {f"use-{SECRET[:-1]}": {}}}
    told = Gateway(tmp_path, {"odd": entry}).cli("tools").stderr
    assert "use-[hidden]" in told
    assert SECRET not in told
