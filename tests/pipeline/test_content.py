"""Newer content for older clients, headers for servers, and apps."""

import pytest

from tests.support.mock import Fault
from tests.support.wire import ERAS, LEGACY, MODERN, text_of

APPS = "io.modelcontextprotocol/ui"
APP_TYPE = "text/html;profile=mcp-app"
PAGE = {"uri": "ui://a/b.html", "mimeType": APP_TYPE, "text": "<p>", "_meta": {"ui": {"csp": {}}}}
APP_META = {"ui": {"resourceUri": PAGE["uri"], "visibility": ["app"]}}
LINK = {"type": "resource_link", "uri": "a:b", "name": "b"}
AUDIO = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}


def region(header):
    return {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": header}}}


@pytest.fixture(scope="module")
def harness(shared_harness):
    modern = shared_harness.add("modern", "http", [MODERN], pin=False)
    modern.tool("numbers", outputSchema={"type": "array"})(lambda request: {"content": [], "structuredContent": [1, 2]})
    modern.tool("route", inputSchema=region("Region"))(lambda request: modern.act(request))
    for name, revision in zip(("app-modern", "app-legacy"), ERAS, strict=True):
        app = shared_harness.add(name, "stdio", [revision])
        app.capabilities["extensions"] = {APPS: {}}
        app.on("resources/read")(lambda request: {"contents": [PAGE]})
        app.tool("draw", _meta=APP_META)(lambda request: {"content": [], "_meta": {"view": 1}})

        @app.on("tools/list")
        def only_for_hosts_of_apps(request, app=app):
            told = request.peer.capabilities or request.meta.get("io.modelcontextprotocol/clientCapabilities")
            types = (told or {}).get("extensions", {}).get(APPS, {}).get("mimeTypes", ())
            return {"tools": app.lists["tools"] if APP_TYPE in types else []}

    return shared_harness.start()


@pytest.mark.parametrize(
    ("revision", "types"),
    [
        ("2025-06-18", ["resource_link", "audio"]),
        ("2025-03-26", ["text", "audio"]),
        ("2024-11-05", ["text", "resource"]),
    ],
)
def test_content_that_a_revision_lacks_is_said_in_one_that_it_has(harness, revision, types):
    harness["modern"].act = lambda request: {"content": [LINK, AUDIO]}
    content = harness.client(revision).call("modern__act")["content"]
    assert [block["type"] for block in content] == types
    assert "tidegate://modern/a:b" in str(content[0])
    assert "AA==" in str(content[1])


def test_structured_content_that_is_no_object_is_wrapped_for_a_session_alone(harness):
    assert harness.client().call("modern__numbers")["structuredContent"] == [1, 2]
    result = harness.client(LEGACY).call("modern__numbers")
    assert (result["structuredContent"], text_of(result)) == ({"result": [1, 2]}, "[1,2]")
    assert "outputSchema" not in harness.client(LEGACY).tools()["modern__numbers"]


@pytest.mark.parametrize(("value", "sent"), [("eu", "eu"), ("é\n", "=?base64?w6kK?="), (None, "-")])
def test_a_sessions_arguments_become_headers_whatever_headers_it_sent(harness, value, sent):
    harness["modern"].act = lambda request: request.headers.get("mcp-param-region", "-")
    result = harness.client(LEGACY).call("modern__route", {"region": value}, headers={"mcp-param-region": "x"})
    assert text_of(result) == sent


def test_a_call_is_sent_again_with_the_headers_that_its_tool_has_come_to_want(harness):
    def act(request):
        if "mcp-param-zone" not in request.headers:
            raise Fault(-32020, "Mcp-Param-Zone is missing")
        return request.headers["mcp-param-zone"]

    harness["modern"].act = act
    harness["modern"].lists["tools"][-1]["inputSchema"] = region("Zone")
    assert text_of(harness.client(LEGACY).call("modern__route", {"region": "eu"})) == "eu"


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", ["app-modern", "app-legacy"])
def test_an_app_is_whole_at_its_servers_endpoint_for_a_client_that_hosts_apps(harness, name, revision):
    path, declared = f"/servers/{name}/mcp", {"extensions": {APPS: {"mimeTypes": [APP_TYPE]}}}
    host = harness.new_client(revision, declared, path=path)
    greeting = host.result("server/discover") if revision == MODERN else host.greeting
    assert APPS in greeting["capabilities"]["extensions"]
    assert host.tools()["draw"]["_meta"] == APP_META
    (page,) = host.result("resources/read", uri=PAGE["uri"])["contents"]
    del page["_meta"]["tidegate/provenance"]
    assert page == PAGE
    assert host.call("draw")["_meta"]["view"] == 1
    assert harness.new_client(revision, path=path).tools() == {}
