import json
import os
import pty
import re
import socket
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.gateway import TIDEGATE, command, eventually, launch_tidegate, run_tidegate
from tests.support.mock import Fault
from tests.support.sdk import sdk_client
from tests.support.wire import MODERN, WireClient

ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"


def complaint(*arguments):
    ran = run_tidegate(*arguments)
    assert ran.returncode != 0
    assert ran.stdout == ""
    assert "Traceback" not in ran.stderr
    assert ran.stderr.lower().count("error:") == 1
    return ran.stderr


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    run_tidegate(*arguments, capture_output=False, stdout=theirs, stderr=theirs)
    os.set_blocking(ours, False)
    shown = b""
    with suppress(BlockingIOError):
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    return shown.decode()


def test_check_reads_a_clients_own_file_and_starts_nothing(tmp_path):
    servers = {"toucher": command(["touch", tmp_path / "started"])}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    ran = launch_tidegate("check", "mcp.json")
    assert ran.returncode == 0
    assert ran.stdout.endswith("mcp.json is valid. It has 1 server: toucher.\n")
    assert not (tmp_path / "started").exists()


def test_check_names_the_file_line_and_remedy(tmp_path):
    (tmp_path / "tidegate.yaml").write_text("servers:\n  a:\n    comand: x\n")
    assert re.search(r"tidegate\.yaml\D+3.*`command`", complaint("check"), re.S)


def test_tools_lists_the_working_servers_and_names_the_broken_one(configure, echo_server):
    configure(shop=echo_server.entry, broken={"command": "no-such-program"})
    ran = run_tidegate("tools")
    assert (ran.returncode, ran.stdout.split()) == (0, ["shop__echo", "shop__wait", "shop__route"])
    assert "broken: failed" in ran.stderr


def test_tools_says_why_the_rules_leave_it_none(configure, echo_server, tmp_path):
    rules = [{"allow": ["shop__*"], "to": ["group:staff"]}]
    config = {"servers": {"shop": echo_server.entry}, "access": rules}
    (tmp_path / "tidegate.yaml").write_text(json.dumps(config))
    ran = run_tidegate("tools")
    assert (ran.returncode, ran.stdout, "user:local" in ran.stderr) == (0, "", True)


def test_tools_fails_when_no_server_works(configure):
    configure(broken={"command": "no-such-program"})
    assert "no-such-program" in complaint("tools", "--json")


def test_call_reads_stdin_prints_the_text_and_starts_no_other_server(configure, echo_server, tmp_path):
    configure(shop=echo_server.entry, toucher=command(["touch", tmp_path / "started"]))
    ran = run_tidegate("call", "shop__echo", "-", input='{"a": 1}')
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, '{"a": 1}\n', "")
    assert not (tmp_path / "started").exists()


def test_call_passes_the_guards_and_exits_with_1_on_a_refusal(configure, echo_server):
    configure(shop=echo_server.entry)
    ran = run_tidegate("call", "shop__route", '{"count": "many"}', "--json")
    assert ran.returncode == 1
    assert json.loads(ran.stdout)["_meta"]["tidegate/verdict"]["reason"] == "invalid_arguments"


def test_call_fails_tidily_when_a_tool_wants_more_input(configure, mock):
    server = mock("http", [MODERN])
    server.tool("ask")(lambda request: {"resultType": "input_required", "requestState": "1"})
    configure(server=server.entry)
    ran = run_tidegate("call", "server__ask")
    assert ran.returncode == 1
    assert "Traceback" not in ran.stderr


def test_a_reader_that_leaves_early_causes_no_noise(configure, echo_server, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    configure(shop=echo_server.entry)
    reader, writer = os.pipe()
    os.close(reader)
    ran = launch_tidegate("tools", capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert ran.stderr == ""


@pytest.mark.parametrize(
    "arguments",
    [("tools",), ("tools", "--json"), ("call", "loud__say"), ("call", "loud__fail")],
    ids=" ".join,
)
def test_a_server_cannot_write_escapes_to_the_terminal(configure, mock, arguments):
    loud = mock()
    loud.tool("say", description=ESCAPES)(lambda request: ESCAPES)
    loud.tool(f"bad{ESCAPES}", inputSchema=7)(lambda request: "")

    @loud.tool()
    def fail(request):
        raise Fault(1, ESCAPES)

    configure(loud=loud.entry, dying=command(["sh", "-c", 'echo "$0" >&2', ESCAPES]))
    shown = on_a_terminal(*arguments)
    assert "]0;title" in shown
    assert not re.search("[\x1b\x07\x9b\u202e]", shown)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("check", "absent.json"), "absent.json"),
        (("tools", "a.json", "--config", "b.json"), "once"),
        (("call", "echo"), "tidegate tools"),
        (("call", "shop__echo", "{a: 1}"), "Quote them"),
        (("call", "shop__echo", "[1]"), "JSON object"),
        (("serve", "--port", "99999"), "65535"),
        (("serve", "--port", "0", "--data", "tidegate.yaml"), "--data"),
        (("serve", "--port", "0", "--host", "é..é"), "Cannot listen"),
        (("stdio", "--url", "no-scheme"), "http://"),
        (("stdio", "--url", "no-scheme", "--config", "tidegate.yaml"), "not both"),
        (("keys", "revoke", "absent"), "keys list"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_a_mistake_gets_one_message_with_its_remedy(configure, echo_server, arguments, advice):
    configure(shop=echo_server.entry)
    assert advice in complaint(*arguments)


def test_with_no_config_the_demo_is_suggested():
    assert "tidegate demo" in complaint("serve", "--port", 0)


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


def test_a_port_in_use_is_named(taken_port):
    assert f"Port {taken_port} is in use" in complaint("demo", "--port", taken_port)


def test_no_auth_is_refused_beyond_loopback(taken_port):
    # The port is taken, so that nothing would be opened even if the refusal were missing.
    assert "loopback" in complaint("demo", "--no-auth", "--host", "0.0.0.0", "--port", taken_port)


def test_no_auth_asks_for_no_key_but_keeps_web_pages_out(serve, echo_server):
    gateway = serve({"shop": echo_server.entry}, flags=["--no-auth"], public_url="https://gw.example")
    assert "Authorization" not in gateway.log
    assert "whoever reaches gw.example" in gateway.log
    with WireClient(gateway, user=None) as client:
        assert "shop__echo" in client.tools()
        from_a_page = client.post(client.message("tools/list"), {"origin": "https://other.example"})
        assert from_a_page.status_code == 403


@pytest.mark.anyio
async def test_the_demo_works_from_the_snippet_that_it_prints(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as stderr:
        demo = subprocess.Popen([TIDEGATE, "demo", "--port", "0"], stderr=stderr, stdout=stderr)
    try:
        eventually(lambda: "from 2 of 2 servers" in log.read_text(), within=60)
        entry = json.loads(re.search("{.*}", log.read_text())[0])["mcpServers"]["tidegate"]
        key = entry["headers"]["Authorization"].removeprefix("Bearer ")
        async with sdk_client(SimpleNamespace(url=lambda path: entry["url"]), user=key) as client:
            result = await client.call_tool("orders__order_status", {"order_id": 1001})
            assert not result.is_error
            assert "mail__send" in [tool.name for tool in (await client.list_tools()).tools]
    finally:
        demo.terminate()
        assert demo.wait(30) == 0
