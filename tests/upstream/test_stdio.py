"""What a process prints, what it inherits, and what is said when it fails."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually
from tests.support.harness import answer_to, hang, outcome
from tests.support.mock import NO_ANSWER, Fault
from tests.support.wire import WireClient, text_of

LIMIT = 6_000_000
SECRET = "s3cret-0123456789-abcdefghij"
INHERITED = {"HTTPS_PROXY": "http://127.0.0.1:9", "NODE_EXTRA_CA_CERTS": "/certs.pem"}

DIES = """
import os, sys
for line in range(50):
    print("line", line, file=sys.stderr)
print("\\x1b[2Jbad token", os.environ["API_TOKEN"], file=sys.stderr, end="")
sys.exit(3)
"""


def quote_the_secret(request):
    # Wherever a long message is cut, the cut falls inside one of these.
    raise Fault(-32000, f"bad token {SECRET * 40}", {"token": SECRET})


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness, secret = shared_harness, {"API_TOKEN": SECRET}
    harness.add("plain", "stdio", env=secret | {"A": "1", "TZ": "Pacific/Fiji"})
    harness.add("bare", "stdio")
    harness.add("banner", "stdio", shell="""echo starting...; printf 'up: '; exec "$@" """)
    harness.add("chatty", "stdio", shell='head -c 1000000 /dev/zero >&2; exec "$@"')
    harness.add("indiscreet", "stdio", env=secret).on("initialize")(quote_the_secret)
    harness.add("indiscreet-list", "stdio", env=secret).on("tools/list")(quote_the_secret)
    harness.add_script("dies", DIES, env=secret)
    harness.entries["missing"] = {"command": "no-such-command-anywhere"}
    harness.entries["unrunnable"] = {"command": str(harness.folder / "dies.py")}
    harness.entries["homeless"] = {"command": "sh", "cwd": str(harness.folder / "nowhere")}
    harness.entries["mute"] = {"command": "sleep", "args": ["60"], "start_timeout": "200ms"}
    harness.entries["echo"] = {"command": "cat"}
    own = {"TIDEGATE_SECRET": "x" * 32, "CLOUD_SECRET_KEY": "the gateway's own"}
    return harness.start(env=INHERITED | own, limits={"max_message": LIMIT, "max_output": LIMIT})


@pytest.mark.parametrize("name", ["banner", "chatty"])
def test_what_a_server_prints_as_it_starts_does_not_stop_it(harness, name):
    assert harness.who(name) == harness[name].peers[0].id


@pytest.mark.parametrize(
    "noise",
    [
        b"",
        b"working...",
        b"\xff\xfe\x00",
        b'{"level": "info", "id": 1}',
        b'{"jsonrpc": "2.0"}',
        b'{"jsonrpc": "2.0", "id": {}, "result": {}}',
        b'{"jsonrpc": "2.0", "method": 5, "params": 5}',
        b'{"jsonrpc": "2.0", "method": "notifications/progress", "params": []}',
        b"[1, {}]",
        pytest.param(b"[{" * 50_000, id="deep"),
        pytest.param(b"x\n" * 2_000, id="flood"),
        pytest.param(b"x" * (LIMIT + 1), id="overlong"),
    ],
)
def test_a_line_that_is_no_message_is_skipped(harness, noise):
    assert text_of(harness.act("plain", lambda request: request.write(noise) or "done")) == "done"


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda line: line + b"\r", id="CRLF"),
        pytest.param(lambda line: b"[1/2] working..." + line, id="after noise"),
        pytest.param(lambda line: b"[%b]" % line, id="batch"),
        pytest.param(lambda line: line + b"\n" + line, id="twice"),
        pytest.param(lambda line: line.replace(b'"jsonrpc": "2.0", ', b""), id="no version"),
        pytest.param(lambda line: line[:-1] + b', "error": null}', id="null error"),
        pytest.param(
            lambda line: line.replace(b'"id": ', b'"id": "').replace(b', "res', b'", "res'),
            id="id as text",
        ),
    ],
)
def test_a_carelessly_written_answer_is_understood(harness, spoil):
    def act(request):
        request.write(spoil(answer_to(request, "done")))
        return NO_ANSWER

    assert text_of(harness.act("plain", act)) == "done"


@pytest.mark.parametrize("result", [b"NaN", b'{"content": "\xff"}', b'{"content": [', b"null"])
def test_an_answer_that_cannot_be_read_fails_its_call_without_a_wait(harness, result):
    def act(request):
        request.write(b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (request.message["id"], result))
        return NO_ANSWER

    assert outcome(harness.act("plain", act)) == ("server_failed", True)


def test_five_mebibytes_pass_in_each_direction(harness):
    text = "y" * 5 * 2**20
    result = harness.act("plain", lambda request: request.arguments["text"], arguments={"text": text})
    assert text_of(result) == text


@pytest.mark.parametrize("keys", [("jsonrpc", "id", "result"), ("result", "jsonrpc", "id")])
def test_an_answer_over_the_limit_fails_its_own_call_and_no_other(harness, keys):
    def too_much(request):
        answer = json.loads(answer_to(request, "x" * (LIMIT + 200_000)))
        request.write({key: answer[key] for key in keys})
        return NO_ANSWER

    hanging = []
    harness["plain"].act = lambda request: hanging.append(request) or hang(request)
    with ThreadPoolExecutor() as pool, WireClient(harness.gateway) as client:
        pending = pool.submit(client.call, "plain__act")
        (waiting,) = eventually(lambda: hanging)
        result = harness.act("plain", too_much)
        waiting.write(answer_to(waiting, "unharmed"))
        assert "limits.max_message" in text_of(result)
        assert text_of(pending.result()) == "unharmed"
    assert len(harness["plain"].peers) == 1


def test_a_child_gets_its_own_variables_over_a_base(harness):
    expected = INHERITED | {"A": "1", "TZ": "Pacific/Fiji", "PATH": os.environ["PATH"]}
    assert harness["plain"].peers[0].environment.items() >= expected.items()


def test_a_child_gets_neither_the_gateways_secrets_nor_another_servers(harness):
    names = harness["bare"].peers[0].environment.keys()
    assert not names & {"TIDEGATE_SECRET", "CLOUD_SECRET_KEY", "API_TOKEN"}


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("missing", "`no-such-command-anywhere` was not found"),
        ("unrunnable", "Permission denied"),
        ("homeless", "cwd is not a folder"),
        ("echo", "refused initialize"),
        ("dies", "exited with status 3"),
    ],
)
def test_a_server_that_cannot_start_is_reported_and_the_others_are_served(harness, name, why):
    (line,) = (one for one in harness.gateway.log.splitlines() if one.startswith(f"{name}: failed"))
    assert why in line
    assert harness.state(name) == "failed"
    assert harness.tools(name) == set()
    assert harness.tools("plain") == {"who", "act"}


def test_a_server_that_never_speaks_fails_at_its_start_timeout(harness):
    assert "mute: failed: it did not start within 0.2 s" in harness.gateway.log


def test_the_last_lines_of_a_failed_server_are_shown_as_plain_text(harness):
    assert "    | line 49\n    | \\x1b[2Jbad token [hidden]\n" in harness.gateway.log
    assert "line 30" not in harness.gateway.log


def test_a_caller_learns_why_a_server_is_down_but_not_what_it_printed(harness):
    told = harness.refusal("missing") + harness.refusal("dies")
    assert "was not found" in told
    assert "status 3" in told
    assert "line 49" not in told


@pytest.mark.parametrize("name", ["indiscreet", "indiscreet-list"])
def test_no_part_of_a_secret_that_a_server_quotes_is_shown(harness, name):
    told = harness.refusal(name)
    assert "bad token [hidden]" in told
    assert SECRET[:6] not in told + harness.gateway.log


def test_a_secret_is_hidden_in_a_relayed_error(harness):
    harness["plain"].act = quote_the_secret
    error = harness.client().error("tools/call", name="plain__act")
    assert error["data"] == {"token": "[secret removed by Tidegate]"}
    assert SECRET not in error["message"]


def test_a_secret_is_hidden_in_a_tools_report_of_an_error(harness):
    failed = {"content": [{"type": "text", "text": f"401 for {SECRET}"}], "isError": True}
    said = harness.act("plain", lambda request: failed)["content"][0]["text"]
    assert said == "401 for [secret removed by Tidegate]"
