"""A developer's own mcp.json, from each official client."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.gateway import Gateway, command
from tests.support.listeners import free_port, listening
from tests.support.peers import npm_server
from tests.support.prefork import old_sdk_python
from tests.support.sdk import sdk_client
from tests.support.typescript import SDKS, drive
from tests.support.wire import ERAS, REVISIONS, WireClient, text_of

OLD_SERVER = Path(__file__).with_name("old_sdk_server.py")
OLD = ("old", "old-http", "old-sse")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files").resolve()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, folder):
    servers = {
        "everything": command(npm_server("everything")),
        "files": command([*npm_server("filesystem"), folder]),
        "memory": command(npm_server("memory"), env={"MEMORY_FILE_PATH": f"{folder}/memory"}),
        "missing": {"command": "no-such-mcp-server"},
        "old": command([old_sdk_python(), OLD_SERVER, "stdio", 0]),
    }
    with ExitStack() as stack:
        for name, transport, path in (
            ("old-http", "streamable-http", "mcp"),
            ("old-sse", "sse", "sse"),
        ):
            port = free_port()
            stack.enter_context(listening([old_sdk_python(), OLD_SERVER, transport, port], port))
            servers[name] = {"url": f"http://127.0.0.1:{port}/{path}"}
        # These tests write after reading, and nobody is there to approve that.
        home = tmp_path_factory.mktemp("gateway")
        yield stack.enter_context(Gateway(home, servers, guard={"mode": "observe"}))


def test_start_up_names_the_missing_command_and_serves_the_rest(gateway):
    assert "`no-such-mcp-server` was not found" in gateway.log
    assert "from 6 of 7 servers" in gateway.log


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ERAS)
async def test_the_python_sdk_uses_every_server(gateway, folder, revision):
    async with sdk_client(gateway, revision) as client:

        async def said(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result
            return result.content[0].text

        names = [tool.name for tool in (await client.list_tools()).tools]
        assert {name.split("__")[0] for name in names} == {
            "everything",
            "files",
            "memory",
            "tidegate",
            *OLD,
        }
        assert await said("everything__echo", message="hé") == "Echo: hé"
        await said("files__write_file", path=f"{folder}/{revision}", content="written")
        assert await said("files__read_text_file", path=f"{folder}/{revision}") == "written"
        entity = {"name": revision, "entityType": "revision", "observations": []}
        await said("memory__create_entities", entities=[entity])
        assert revision in await said("memory__read_graph")
        for old in OLD:
            assert await said(f"{old}__add", a=2, b=3) == "5"
            note = await client.read_resource(f"tidegate://{old}/note://tides")
            assert note.contents[0].text == "a note about tides"
            prompt = await client.get_prompt(f"{old}__greet", {"name": "the crew"})
            assert prompt.messages[0].content.text == "Greet the crew."


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ERAS)
async def test_the_python_sdk_hears_progress(gateway, revision):
    steps = []

    async def note(progress, total, message):
        steps.append((progress, total))

    async with sdk_client(gateway, revision) as client:
        arguments = {"duration": 0.3, "steps": 3}
        name = "everything__trigger-long-running-operation"
        await client.call_tool(name, arguments, progress_callback=note)
    assert steps == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("sdk", SDKS)
def test_the_typescript_sdks_use_every_server(gateway, folder, sdk):
    (folder / sdk).write_text("on disk")

    def call(name, **arguments):
        return ["callTool", {"name": name, "arguments": arguments}]

    # Having listed, the SDK checks structured content against each tool's output schema.
    tools, _, _, _, weather, file, graph, total, prompt = drive(
        gateway,
        sdk,
        [
            ["listTools", {}],
            ["listPrompts", {}],
            ["listResources", {}],
            ["listResourceTemplates", {}],
            call("everything__get-structured-content", location="Chicago"),
            call("files__read_text_file", path=f"{folder}/{sdk}"),
            call("memory__read_graph"),
            call("old__add", a=2, b=3),
            ["getPrompt", {"name": "everything__simple-prompt"}],
        ],
    )
    assert len(tools["tools"]) > 30
    assert weather["structuredContent"] == json.loads(text_of(weather))
    assert text_of(file) == "on disk"
    assert "entities" in graph["structuredContent"]
    assert total["structuredContent"] == {"result": 5}
    assert prompt["messages"]


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_listed_or_linked_uri_is_readable_and_every_message_valid(gateway, revision):
    with WireClient(gateway, revision) as client:
        uris = [resource["uri"] for resource in client.result("resources/list")["resources"]]
        links = client.call("everything__get-resource-links", {"count": 2})["content"]
        uris += [block["uri"] for block in links if block["type"] == "resource_link"]
        uris.append(client.call("everything__get-resource-reference")["content"][1]["resource"]["uri"])
        assert len(uris) > 5
        for uri in uris:
            assert client.result("resources/read", uri=uri)["contents"][0]["uri"] == uri
        for method in ("tools/list", "prompts/list", "resources/templates/list"):
            client.result(method)
        completed = client.result(
            "completion/complete",
            ref={"type": "ref/prompt", "name": "everything__completable-prompt"},
            argument={"name": "department", "value": "E"},
        )
        assert completed["completion"]["values"] == ["Engineering"]
