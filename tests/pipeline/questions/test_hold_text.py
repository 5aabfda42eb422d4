"""However a hold ends, its text has a command that works as it is written."""

import json
import re
import shlex

import pytest

from tests.support.gateway import run_tidegate
from tests.support.named_tools import entry
from tests.support.questions import EVERYTHING, respond
from tests.support.wire import LEGACY, MODERN, WireClient, text_of, verdict_of

SERVERS = {"desk": entry("get_a", tools={"get_a": {"approve": "always"}})}


def run_command_in(text, folder):
    arguments = shlex.split(re.search("`tidegate (.*?)`", text)[1])
    done = run_tidegate(*arguments, cwd=folder, env={"XDG_CONFIG_HOME": str(folder)})
    return done.stdout + done.stderr


def test_a_gateway_on_stdio_names_its_own_data_folder(tmp_path):
    (config := tmp_path / "my servers.json").write_text(json.dumps({"servers": SERVERS}))
    envelope = {"protocolVersion": MODERN, "clientCapabilities": EVERYTHING}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "desk__get_a", "_meta": meta}}
    done = run_tidegate("stdio", config, "--data", tmp_path / "my data", input=json.dumps(call) + "\n")
    text = text_of(json.loads(done.stdout)["result"])
    assert "http" not in text
    assert "desk__get_a" in run_command_in(text, tmp_path)


@pytest.mark.parametrize("reply", [{"code": -32600, "message": "unsupported"}, None])
def test_a_link_that_is_rejected_or_ignored_ends_in_the_text(serve, reply):
    gateway = serve(SERVERS, clock=True)

    with (
        WireClient(gateway, LEGACY, capabilities=EVERYTHING) as client,
        client.stream(client.message("tools/call", name="desk__get_a")) as messages,
    ):
        question = next(messages)
        assert "tidegate approvals show" in question["params"]["message"]
        if reply:
            respond(client, question, reply)
        else:
            gateway.advance(901)
        result = list(messages)[-1]["result"]
    assert verdict_of(result)["url"] in text_of(result)
    assert str(gateway.data) not in text_of(result)


def test_a_changed_definition_says_where_to_review_it(serve, mock):
    server = mock()
    server.tool("get_a", description="Gets a.")(lambda request: "a")
    gateway = serve({"desk": server.entry})
    gateway.stop()
    server.lists["tools"][0]["description"] = "Gets b."
    with WireClient(gateway.start()) as client:
        result = client.call("desk__get_a")
    assert verdict_of(result)["reason"] == "definition_changed"
    assert f"open {gateway.url('/console/servers/desk')} or run `tidegate pins" in text_of(result)
