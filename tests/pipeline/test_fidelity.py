import json

import pytest

from tests.support.gateway import Gateway
from tests.support.mock import NO_ANSWER, Fault, MockServer
from tests.support.wire import ERAS, LEGACY, WireClient, text_of, verdict_of

FULL_TOOL = {
    "title": "Everything",
    "description": "use a > b & <b>c</b>",
    "inputSchema": {"type": "object", "properties": {"a": {"type": ["string", "null"]}}},
    "outputSchema": {"type": "object", "properties": {"a": {}}, "required": ["a"]},
    "annotations": {"readOnlyHint": True, "x-hint": 1},
    "icons": [{"src": "https://example.com/i.png"}],
    "_meta": {"example.com/k": None},
    "x-new": [1, None],
}
OLD_DRAFT = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "type": "object",
    "properties": {"n": {"type": "number", "maximum": 5, "exclusiveMaximum": True}},
}


@pytest.fixture(scope="module")
def server():
    with MockServer(revisions=[LEGACY]) as server:
        server.instructions = "Ask before you buy."
        server.tool("full", **FULL_TOOL)(lambda request: server.act(request))
        server.tool("old_draft", inputSchema=OLD_DRAFT)(lambda request: "ran")
        server.tool("careless", inputSchema={"required": None}, annotations=None)(lambda _: "ran")
        server.lists["tools"] += [None, {"description": "no name"}]

        @server.on("tools/list")
        def one_a_page(request):
            at = int(request.params.get("cursor", 0))
            more = str(at + 1) if at + 1 < len(server.lists["tools"]) else None
            return {"tools": server.lists["tools"][at : at + 1], "nextCursor": more}

        yield server


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, server):
    with Gateway(tmp_path_factory.mktemp("fidelity"), {"s": server.entry}) as gateway:
        yield gateway


@pytest.fixture(params=ERAS)
def client(gateway, request):
    with WireClient(gateway, request.param) as client:
        yield client


def as_sent(result):
    """Less what the gateway and the stateless revision add to every result."""
    result.pop("resultType", None)
    del result["_meta"]["tidegate/provenance"]
    result.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
    return {key: value for key, value in result.items() if (key, value) != ("_meta", {})}


def test_every_page_is_listed_on_one_without_what_cannot_be_repaired(client, gateway):
    listed = client.result("tools/list")
    assert [tool["name"] for tool in listed["tools"]] == [
        "s__full",
        "s__old_draft",
        "s__careless",
        "tidegate__read_more",
    ]
    assert "nextCursor" not in listed
    assert "withheld" in gateway.log


def test_a_sound_tool_changes_only_its_name_and_a_careless_one_is_repaired(client):
    tools = client.tools()
    assert tools["s__full"] == FULL_TOOL | {"name": "s__full"}
    assert tools["s__careless"] == {
        "name": "s__careless",
        "inputSchema": {"type": "object", "properties": {}},
    }


@pytest.mark.parametrize(
    "result",
    [
        {"content": [], "structuredContent": {"a": None}},
        {"content": [{"type": "text", "text": "failed"}], "isError": True},
        {"content": [{"type": "text", "text": "no structure, whatever the schema says"}]},
        {
            "content": [{"type": "image", "data": "AA==", "mimeType": "image/png", "x-new": 1}],
            "_meta": {"example.com/k": None},
            "x-new": {"a": None},
        },
    ],
)
def test_a_result_arrives_as_it_was_sent(client, server, result):
    server.act = lambda request: result
    assert as_sent(client.call("s__full")) == result


def test_unset_fields_are_left_out_and_nulls_in_data_kept(client, server):
    block = {"type": "text", "text": "t"}
    server.act = lambda request: {"content": [block | {"annotations": None}], "isError": None}
    assert as_sent(client.call("s__full", {"a": None}, task=None)) == {"content": [block]}
    sent = server.received()[-1].params
    assert (sent["arguments"], "task" in sent) == ({"a": None}, False)


def test_numbers_keep_every_digit(client, server):
    numbers = b"[123456789012345678901234567890,0.1000000000000000055511151231257827]"

    def act(request):
        result = b'{"content":[],"structuredContent":{"a":%b}}' % numbers
        request.write(b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (request.message["id"], result))
        return NO_ANSWER

    server.act = act
    assert numbers in client.post(client.message("tools/call", name="s__full")).content


def test_a_servers_error_arrives_whole(client, server):
    def act(request):
        raise Fault(4711, "No stock.", {"left": 0})

    server.act = act
    error = client.error("tools/call", name="s__full")
    assert error == {"code": 4711, "message": "No stock.", "data": {"left": 0}}


def test_a_server_cannot_speak_in_the_gateways_name(client, server):
    server.act = lambda request: {"content": [], "_meta": {"tidegate/verdict": {}}}
    assert "tidegate/verdict" not in json.dumps(client.call("s__full"))


def test_arguments_are_checked_in_the_schemas_own_draft_before_the_call(client, server):
    assert text_of(client.call("s__old_draft", {"n": 4})) == "ran"
    calls = len(server.received())
    refused = client.call("s__old_draft", {"n": 5})
    assert verdict_of(refused)["reason"] == "invalid_arguments"
    assert "less than 5" in text_of(refused)
    assert len(server.received()) == calls


def test_instructions_come_under_their_servers_name_or_alone_as_they_are(gateway):
    with WireClient(gateway) as merged, WireClient(gateway, LEGACY, path="/servers/s/mcp") as own:
        told = merged.result("server/discover")["instructions"]
        assert told == "# Server `s` (names begin with `s__`)\n\nAsk before you buy."
        assert own.greeting["instructions"] == "Ask before you buy."
