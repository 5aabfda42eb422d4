import re

import pytest

from tests.support.form_browser import FormBrowser
from tests.support.oauth import App, register

PRM = "/.well-known/oauth-protected-resource"


@pytest.fixture(scope="module")
def gateway(shared_harness):
    shared_harness.add("s")
    return shared_harness.start().gateway


def metadata_url(response):
    assert response.status_code == 401
    return re.search('resource_metadata="([^"]*)"', response.headers["www-authenticate"])[1]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("path", ["/mcp", "/servers/s/mcp", "/servers/none/mcp", "/profiles/p%20q/mcp"])
def test_each_401_leads_to_its_endpoints_metadata_and_one_plain_issuer(gateway, host, path):
    url, http = f"http://{host}:{gateway.port}{path}", FormBrowser()
    resource = http.get(metadata_url(http.post(url))).json()
    assert (resource["resource"], resource["authorization_servers"]) == (url, [gateway.url("")])
    server = http.get(gateway.url("/.well-known/oauth-authorization-server")).json()
    assert server["issuer"] == gateway.url("")


@pytest.mark.parametrize("public", ["https://h.example/gw", "https://h.example/gw/mcp/"])
def test_behind_a_proxy_everything_is_built_from_the_public_url(serve, mock, public):
    http = serve({"s": mock().entry}, public_url=public).http(None)
    for kept in ("", "/gw"):
        pointer = metadata_url(http.post(f"{kept}/mcp", headers={"host": "h.example"}))
        assert pointer == f"https://h.example/gw{PRM}/mcp"
    for path in (f"/gw{PRM}/mcp", f"{PRM}/mcp", f"{PRM}/gw/mcp"):
        assert http.get(path).json()["resource"] == "https://h.example/gw/mcp"
    server = "/.well-known/oauth-authorization-server"
    for path in (server, f"{server}/gw", f"/gw{server}", "/gw/.well-known/openid-configuration"):
        assert http.get(path).json()["token_endpoint"] == "https://h.example/gw/oauth/token"


@pytest.mark.parametrize("path", ["/oauth/token", "/oauth/register", PRM])
def test_a_web_client_of_any_origin_can_discover_register_and_get_tokens(gateway, path):
    response = gateway.http(None).options(path, headers={"origin": "https://app.example"})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (204, "*")


def test_without_auth_there_is_no_authorization_server(serve, mock):
    gateway = serve({"s": mock().entry}, flags=["--no-auth"])
    assert {gateway.http(None).get(PRM).status_code, register(gateway).status_code} == {404}


def test_app_schemes_register_beside_others_and_nothing_comes_back_null(gateway):
    uris = [
        "cursor://anysphere.cursor-mcp/oauth/callback",
        "https://www.cursor.com/cb",
        "http://localhost:8787/cb",
    ]
    response = register(gateway, redirect_uris=uris, application_type="web", software_id=None)
    assert (response.status_code, response.json()["redirect_uris"]) == (201, uris)
    assert None not in response.json().values()


@pytest.mark.parametrize(
    "uri",
    [
        *("javascript:alert(1)", "JavaScript://x/%0aalert(1)", "data:text/html,x", "file:///etc"),
        *(
            "http://example.com/cb",
            "http://localhost.example.com/",
            "http://localhost@example.com/",
        ),
        *(
            "https://a.example/#x",
            "https://a.example\\@b.example/",
            "/cb",
            "https://a\n.example",
            5,
        ),
    ],
)
def test_a_dangerous_redirect_uri_is_not_registered(gateway, uri):
    assert register(gateway, redirect_uris=[uri]).json()["error"] == "invalid_redirect_uri"


@pytest.mark.parametrize("body", [b"", b"[]", b"[" * 9999, b"{}", b" " * 100_000])
def test_a_malformed_registration_gets_an_oauth_error(gateway, body):
    response = gateway.http(None).post("/oauth/register", content=body)
    assert (response.status_code in (400, 413), "error_description" in response.json()) == (
        True,
        True,
    )


def test_a_registration_outlasts_a_restart_and_an_unknown_one_is_explained(gateway):
    app = App(gateway)
    gateway.stop()
    gateway.start()
    assert "tidegate login" in FormBrowser().get(app.url()).text
    unknown = App(gateway, "app-forgotten")
    assert "add it again" in FormBrowser().get(unknown.url()).text
    response = unknown.redeem("code")
    assert (response.status_code, response.json()["error"]) == (401, "invalid_client")


def test_registration_and_sign_in_are_limited_for_each_address(serve, mock):
    gateway = serve({"s": mock().entry}, public_url="https://h.example")
    with gateway.http(None) as http:
        answers = [http.post("/oauth/register", json={}) for _ in range(61)]
        assert [one.status_code for one in answers] == [400] * 60 + [429]
        assert int(answers[-1].headers["retry-after"]) <= 60
        assert http.post("/oauth/register", headers={"x-forwarded-for": "203.0.113.9"}).status_code == 400
        assert [http.get("/oauth/authorize") for _ in range(301)][-1].status_code == 429
