from contextlib import ExitStack

import pytest

from tests.support.gateway import Gateway
from tests.support.mock import Fault, MockServer
from tests.support.wire import ERAS, WireClient

APP = "ui://app/x.html"


def library(server, name):
    server.lists["resources"] = [
        {"uri": "timezone://info", "name": "zone"},
        {"uri": f"only://{name}", "name": "own"},
    ]
    server.lists["resourceTemplates"] = [{"uriTemplate": "book://{id}{?page}", "name": "book"}]
    server.handlers["resources/read"] = lambda request: {
        "contents": [{"uri": request.params["uri"], "text": f"{name} {request.params['uri']}"}]
    }
    server.tool("show", _meta={"ui": {"resourceUri": APP}, "ui/resourceUri": APP})(
        lambda request: {
            "content": [
                {"type": "resource_link", "uri": "unlisted://1", "name": "link"},
                {"type": "resource", "resource": {"uri": "unlisted://2", "text": "unlisted://2"}},
            ]
        }
    )


def refuse(request):
    raise Fault(-32601)


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        servers = {name: stack.enter_context(MockServer()) for name in ("a", "b", "bare", "liar")}
        library(servers["a"], "a")
        library(servers["b"], "b")
        servers["bare"].capabilities = {"tools": {}}
        for method in ("tools/list", "resources/list", "resources/templates/list", "prompts/list"):
            servers["liar"].handlers[method] = refuse
        yield servers


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, servers):
    entries = {name: server.entry for name, server in servers.items()}
    with Gateway(tmp_path_factory.mktemp("resources"), entries) as gateway:
        yield gateway


@pytest.fixture(params=ERAS)
def client(gateway, request):
    with WireClient(gateway, request.param) as client:
        yield client


def read(client, uri):
    return client.result("resources/read", uri=uri)["contents"][0]["text"]


def test_the_same_uri_on_two_servers_is_readable_on_each(client):
    listed = [resource["uri"] for resource in client.result("resources/list")["resources"]]
    assert [read(client, uri) for uri in listed] == [
        "a timezone://info",
        "a only://a",
        "b timezone://info",
        "b only://b",
    ]


def test_an_expanded_template_reaches_its_own_server(client):
    template = client.result("resources/templates/list")["resourceTemplates"][1]["uriTemplate"]
    assert read(client, template.replace("{id}{?page}", "7?page=2")) == "b book://7?page=2"


def test_an_original_uri_will_do_unless_several_servers_have_it(client):
    assert read(client, "only://b") == "b only://b"
    error = client.error("resources/read", uri="timezone://info")
    assert "tidegate://a/timezone://info, tidegate://b/timezone://info" in error["message"]


def test_uris_in_results_are_readable_and_text_is_untouched(client):
    link, embedded = client.call("b__show")["content"]
    assert read(client, link["uri"]) == "b unlisted://1"
    assert read(client, embedded["resource"]["uri"]) == "b unlisted://2"
    assert embedded["resource"]["text"] == "unlisted://2"


def test_an_apps_uri_keeps_its_scheme(client):
    meta = client.tools()["b__show"]["_meta"]
    assert meta["ui"]["resourceUri"] == meta["ui/resourceUri"] == "ui://b/app/x.html"
    assert read(client, meta["ui"]["resourceUri"]) == f"b {APP}"


@pytest.mark.parametrize("name", ["bare", "liar"])
def test_a_list_that_a_server_lacks_is_empty(gateway, servers, name):
    with WireClient(gateway, path=f"/servers/{name}/mcp") as client:
        assert client.result("resources/list")["resources"] == []
        assert client.result("prompts/list")["prompts"] == []
    assert servers["bare"].received("resources/list") == []
    assert f"{name}: ready" in gateway.log
