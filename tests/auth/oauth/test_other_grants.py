"""Clients that are set up or published, outside issuers, ID-JAGs, and a faulty provider."""

import asyncio
import ssl
import time
import uuid

import httpx2
import pytest
import trustme
from joserfc import jwk, jwt
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client

from tests.support.form_browser import FormBrowser
from tests.support.oauth import CALLBACK, EVERYBODY, App, is_let_in, knock, refusals
from tests.support.providers import MockIssuer

SECRET = "a secret: 100% of+it"
BOT_KEY = jwk.ECKey.generate_key("P-256")
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness, authority, tls = (
        shared_harness,
        trustme.CA(),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(harness.folder / "ca.pem")
    harness.provider, harness.issuer, harness.site = (
        harness.enter_context(MockIssuer(one)) for one in (None, None, tls)
    )
    harness.add("s", effect="read", reads=["untrusted"])
    clients = [
        {"id": "bot", "secret": SECRET, "user": "ci", "groups": ["bots"]},
        {"id": "signer", "public_key": BOT_KEY.as_pem(private=False).decode(), "user": "ci"},
        {"id": "desk", "secret": SECRET, "redirect_uris": [CALLBACK]},
        *(f"{harness.site.url}/*", "*"),
    ]
    return harness.start(
        auth={
            "oidc": {"issuer": harness.provider.url, "client_id": "gateway"},
            "issuers": [{"issuer": harness.issuer.url, "groups_claim": "realm.roles"}],
            "clients": clients,
        },
        access=[{"allow": "s__who", "to": "group:bots"}],
        env={"SSL_CERT_FILE": str(harness.folder / "ca.pem")},
    )


def provider_says(harness, **claims):
    usual = {"aud": "gateway", "sub": "u1", "email": "ann@example.test", "email_verified": True}
    harness.provider.sign_in_as(lambda nonce: harness.provider.sign(**usual | {"nonce": nonce} | claims))


def test_the_python_sdk_calls_with_client_credentials(harness):
    async def call():
        url = harness.gateway.url()
        auth = ClientCredentialsAuth(
            url, issuer=harness.gateway.url(""), client_id="bot", client_secret=SECRET, scopes=[]
        )
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            return await client.call_tool("s__who")

    assert not asyncio.run(call()).is_error


def test_only_a_client_with_a_user_gets_tokens_of_its_own(harness):
    asking = {"grant_type": "client_credentials", "client_secret": SECRET}
    assert "refresh_token" not in App(harness.gateway, "bot").post(**asking).json()
    assert App(harness.gateway, "bot").post(**asking | {"client_secret": "x"}).status_code == 401
    assert refusals(harness.gateway, "oauth.token")[-1].endswith(": its secret or assertion is missing or wrong.")
    for other in (App(harness.gateway, "desk"), App(harness.gateway)):
        assert other.post(**asking).json()["error"] == "unauthorized_client"


def test_a_signed_assertion_proves_a_client_once(harness):
    def ask(assertion):
        kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        form = {"client_assertion_type": kind, "client_assertion": assertion}
        return App(harness.gateway, "signer").post(grant_type="client_credentials", **form).status_code

    def signed(key=BOT_KEY, **changes):
        claims = {
            "iss": "signer",
            "sub": "signer",
            "aud": harness.gateway.url(""),
            "exp": time.time() + 60,
        }
        return jwt.encode({"alg": "ES256"}, claims | {"jti": uuid.uuid4().hex} | changes, key)

    assertions = [
        good := signed(),
        good,
        signed(aud="https://other.example"),
        signed(harness.issuer.key),
        "",
    ]
    assert list(map(ask, assertions)) == [200, 401, 401, 401, 401]


def test_a_client_is_known_by_the_document_at_its_url_which_is_cached(harness):
    provider_says(harness)
    url = f"{harness.site.url}/app.json"
    harness.site.routes["/app.json"] = {
        "client_id": url,
        "client_name": "App",
        "redirect_uris": [CALLBACK],
    }
    app = App(harness.gateway, url)
    assert "As published by localhost" in FormBrowser().visit(app.url(), until="/oauth/consent").text
    assert is_let_in(harness.gateway, app.tokens(FormBrowser()))
    assert [path for path, _ in harness.site.seen] == ["/app.json"]


@pytest.mark.parametrize(
    "change",
    [
        {"client_id": "https://other.example/app.json"},
        {"client_name": None},
        {"redirect_uris": ["javascript:x"]},
        {"client_secret": "public"},
        {"padding": "x" * 40_000},
    ],
)
def test_a_bad_document_is_explained(harness, change):
    url = f"{harness.site.url}/bad.json"
    harness.site.routes["/bad.json"] = {
        "client_id": url,
        "client_name": "A",
        "redirect_uris": [CALLBACK],
    } | change
    assert "document cannot be used" in FormBrowser().get(App(harness.gateway, url).url()).text


def test_a_document_at_a_private_address_is_not_fetched_unless_the_config_names_its_host(serve, mock, harness):
    gateway, before = serve({"s": mock().entry}), len(harness.site.seen)
    assert "no public address" in FormBrowser().get(App(gateway, f"{harness.site.url}/app.json").url()).text
    assert len(harness.site.seen) == before


def test_an_outside_issuers_token_is_let_in_with_its_groups(harness):
    token = harness.issuer.sign(aud=harness.gateway.url(), realm={"roles": ["bots"]}, azp="theirs")
    harness.who("s", token)
    record = harness.gateway.audit("--event", "call")[-1]
    assert (record["user"], record["client"]) == ("carol", "theirs")
    assert not is_let_in(harness.gateway, token, "/servers/s/mcp")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"aud": "https://other.example/mcp"}, "another audience"),
        ({"aud": None}, "another audience"),
        ({"iss": "https://other.example"}, "another issuer"),
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "has expired"),
        ({"nbf": 2**39}, "not valid yet"),
        ({"key": BOT_KEY}, "not signed by its issuer"),
        ({"typ": "oauth-id-jag+jwt"}, "no access token"),
        ({"sub": "Owner"}, "reserved"),
        ({"cnf": {"jkt": "x"}}, "bound to a key"),
        ({"realm": {"roles": [{"name": "bots"}]}}, "no list of names"),
        ({"_claim_names": {"realm.roles": "src"}}, "left the groups out"),
    ],
)
def test_a_bad_outside_token_is_refused(harness, change, why):
    response = knock(harness.gateway, harness.issuer.sign(**{"aud": harness.gateway.url()} | change))
    assert (response.status_code, why in response.text) == (401, True)


@pytest.mark.parametrize(
    "change",
    [
        {"aud": "other"},
        {"azp": "other"},
        {"iss": "https://x.example"},
        {"nonce": "old"},
        {"exp": 1},
        {"key": BOT_KEY},
    ],
)
def test_a_bad_id_token_signs_nobody_in(harness, change):
    provider_says(harness, **change)
    page = FormBrowser().visit(App(harness.gateway, "desk").url())
    assert (page.status_code, "The sign-in failed" in page.text) == (403, True)
    assert refusals(harness.gateway, "oauth.oidc.callback")


def test_a_provider_that_is_set_up_wrongly_is_explained_by_its_setting(harness):
    url = App(harness.gateway, "desk").url()
    provider_says(harness, email_verified=None)
    assert "no email_verified, so user_claim" in FormBrowser().visit(url).text
    harness.provider.routes["/token"] = lambda fields: (401, {"error": "invalid_client"})
    assert "<code>auth.oidc.client_secret</code> is not set" in FormBrowser().visit(url).text


def test_the_provider_never_sees_the_clients_resource_and_its_id_token_opens_nothing(harness):
    provider_says(harness)
    App(harness.gateway, "desk").code(FormBrowser())
    assert not any("resource" in fields for _, fields in harness.provider.seen)
    assert not is_let_in(harness.gateway, harness.provider.sign(aud=harness.gateway.url()))


def id_jag(harness, **changes):
    claims = {"typ": "oauth-id-jag+jwt", "aud": harness.gateway.url(""), "resource": harness.gateway.url()}
    claims |= {"client_id": "desk", "sub": "u1", "email": "ann@example.test", "groups": ["bots"]}
    claims["email_verified"] = True
    assertion = harness.provider.sign(**claims | changes)
    return App(harness.gateway, "desk").post(grant_type=JWT_BEARER, assertion=assertion, client_secret=SECRET)


def test_an_id_jag_gives_a_token_for_its_resource_with_no_page(harness):
    for tokens in (id_jag(harness).json(), id_jag(harness, email=None).json()):
        harness.who("s", tokens["access_token"])
        assert harness.gateway.audit("--event", "call")[-1]["user"] == "ann@example.test"
        assert not is_let_in(harness.gateway, tokens, "/servers/s/mcp")


@pytest.mark.parametrize(
    "change",
    [
        *({"typ": "JWT"}, {"aud": "https://other.example"}, {"client_id": "bot"}, {"exp": 1}),
        *({"key": BOT_KEY}, {"resource": "https://other.example/mcp"}, {"sub": "u2"}),
        {"sub": "u9", "email": "boss@example.test", "email_verified": None},
    ],
)
def test_a_bad_id_jag_is_refused(harness, change):
    assert id_jag(harness).status_code == 200
    assert id_jag(harness, **change).json()["error"] in ("invalid_grant", "invalid_target")


def test_groups_follow_the_latest_sign_in_into_earlier_grants_and_thin_id_jags(harness):
    def tools(tokens):
        return list(harness.new_client(user=tokens["access_token"]).tools())

    app, who = App(harness.gateway), {"sub": "u5", "email": "eve@example.test"}
    provider_says(harness, groups=["bots\xa0"], **who)
    earlier = app.tokens(FormBrowser())
    thin = id_jag(harness, groups=None, email_verified=None, **who).json()
    assert tools(earlier) == tools(thin) == ["s__who"]
    provider_says(harness, groups=[], **who)
    app.tokens(FormBrowser())
    assert tools(earlier) == tools(thin) == []


def test_a_document_is_not_taken_from_where_its_url_redirects(harness):
    url = f"{harness.site.url}/go"
    document = {"client_id": url, "client_name": "App", "redirect_uris": [CALLBACK]}
    harness.site.routes |= {"/go": lambda _: (302, {}, {"location": "/there"}), "/there": document}
    assert "its URL redirects" in FormBrowser().visit(App(harness.gateway, url).url()).text


def test_tokens_need_their_client_and_provider_to_stay_in_the_config(harness, serve, mock):
    auth = {"oidc": {"issuer": harness.provider.url, "client_id": "gateway"}}
    sample_server = {"id": "desk", "redirect_uris": [CALLBACK]}
    gateway = serve({"s": mock().entry}, auth=auth | {"clients": [sample_server, "*"]}, access=EVERYBODY)
    provider_says(harness)
    both = [app.tokens(FormBrowser()) for app in (App(gateway, "desk"), App(gateway))]
    gateway.reload(auth=auth)
    assert [is_let_in(gateway, tokens) for tokens in both] == [False, True]
    gateway.reload(auth={"oidc": {"issuer": harness.issuer.url, "client_id": "gateway"}})
    assert not is_let_in(gateway, both[1])


def test_a_person_whom_the_provider_renames_keeps_their_taint(harness):
    harness.who("s", id_jag(harness, sub="u7", email="old@example.test").json()["access_token"])
    assert id_jag(harness, sub="u7", email="new@example.test").is_success
    assert "s__who" in harness.gateway.cli("taint", "show", "new@example.test").stdout
