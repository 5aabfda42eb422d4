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

from tests.support.oauth import CALLBACK, EVERYBODY, App, is_let_in, knock, refusals
from tests.support.providers import MockIssuer
from tests.support.surfer import Surfer

SECRET = "a secret: 100% of+it"
BOT_KEY = jwk.ECKey.generate_key("P-256")
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"


@pytest.fixture(scope="module")
def rig(shared_rig):
    rig, authority, tls = (
        shared_rig,
        trustme.CA(),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(rig.folder / "ca.pem")
    rig.provider, rig.issuer, rig.site = (rig.enter_context(MockIssuer(one)) for one in (None, None, tls))
    rig.add("s", effect="read", reads=["untrusted"])
    clients = [
        {"id": "bot", "secret": SECRET, "user": "ci", "groups": ["bots"]},
        {"id": "signer", "public_key": BOT_KEY.as_pem(private=False).decode(), "user": "ci"},
        {"id": "desk", "secret": SECRET, "redirect_uris": [CALLBACK]},
        *(f"{rig.site.url}/*", "*"),
    ]
    return rig.start(
        auth={
            "oidc": {"issuer": rig.provider.url, "client_id": "gateway"},
            "issuers": [{"issuer": rig.issuer.url, "groups_claim": "realm.roles"}],
            "clients": clients,
        },
        access=[{"allow": "s__who", "to": "group:bots"}],
        env={"SSL_CERT_FILE": str(rig.folder / "ca.pem")},
    )


def provider_says(rig, **claims):
    usual = {"aud": "gateway", "sub": "u1", "email": "ann@example.test", "email_verified": True}
    rig.provider.sign_in_as(lambda nonce: rig.provider.sign(**usual | {"nonce": nonce} | claims))


def test_the_python_sdk_calls_with_client_credentials(rig):
    async def call():
        url = rig.gateway.url()
        auth = ClientCredentialsAuth(url, issuer=rig.gateway.url(""), client_id="bot", client_secret=SECRET, scopes=[])
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            return await client.call_tool("s__who")

    assert not asyncio.run(call()).is_error


def test_only_a_client_with_a_user_gets_tokens_of_its_own(rig):
    asking = {"grant_type": "client_credentials", "client_secret": SECRET}
    assert "refresh_token" not in App(rig.gateway, "bot").post(**asking).json()
    assert App(rig.gateway, "bot").post(**asking | {"client_secret": "x"}).status_code == 401
    assert refusals(rig.gateway, "oauth.token")[-1].endswith(": its secret or assertion is missing or wrong.")
    for other in (App(rig.gateway, "desk"), App(rig.gateway)):
        assert other.post(**asking).json()["error"] == "unauthorized_client"


def test_a_signed_assertion_proves_a_client_once(rig):
    def ask(assertion):
        kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        form = {"client_assertion_type": kind, "client_assertion": assertion}
        return App(rig.gateway, "signer").post(grant_type="client_credentials", **form).status_code

    def signed(key=BOT_KEY, **changes):
        claims = {
            "iss": "signer",
            "sub": "signer",
            "aud": rig.gateway.url(""),
            "exp": time.time() + 60,
        }
        return jwt.encode({"alg": "ES256"}, claims | {"jti": uuid.uuid4().hex} | changes, key)

    assertions = [
        good := signed(),
        good,
        signed(aud="https://other.example"),
        signed(rig.issuer.key),
        "",
    ]
    assert list(map(ask, assertions)) == [200, 401, 401, 401, 401]


def test_a_client_is_known_by_the_document_at_its_url_which_is_cached(rig):
    provider_says(rig)
    url = f"{rig.site.url}/app.json"
    rig.site.routes["/app.json"] = {
        "client_id": url,
        "client_name": "App",
        "redirect_uris": [CALLBACK],
    }
    app = App(rig.gateway, url)
    assert "As published by localhost" in Surfer().surf(app.url(), until="/oauth/consent").text
    assert is_let_in(rig.gateway, app.tokens(Surfer()))
    assert [path for path, _ in rig.site.seen] == ["/app.json"]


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
def test_a_bad_document_is_explained(rig, change):
    url = f"{rig.site.url}/bad.json"
    rig.site.routes["/bad.json"] = {
        "client_id": url,
        "client_name": "A",
        "redirect_uris": [CALLBACK],
    } | change
    assert "document cannot be used" in Surfer().get(App(rig.gateway, url).url()).text


def test_a_document_at_a_private_address_is_not_fetched_unless_the_config_names_its_host(serve, mock, rig):
    gateway, before = serve({"s": mock().entry}), len(rig.site.seen)
    assert "no public address" in Surfer().get(App(gateway, f"{rig.site.url}/app.json").url()).text
    assert len(rig.site.seen) == before


def test_an_outside_issuers_token_is_let_in_with_its_groups(rig):
    token = rig.issuer.sign(aud=rig.gateway.url(), realm={"roles": ["bots"]}, azp="theirs")
    rig.who("s", token)
    record = rig.gateway.audit("--event", "call")[-1]
    assert (record["user"], record["client"]) == ("carol", "theirs")
    assert not is_let_in(rig.gateway, token, "/servers/s/mcp")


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
def test_a_bad_outside_token_is_refused(rig, change, why):
    response = knock(rig.gateway, rig.issuer.sign(**{"aud": rig.gateway.url()} | change))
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
def test_a_bad_id_token_signs_nobody_in(rig, change):
    provider_says(rig, **change)
    page = Surfer().surf(App(rig.gateway, "desk").url())
    assert (page.status_code, "The sign-in failed" in page.text) == (403, True)
    assert refusals(rig.gateway, "oauth.oidc.callback")


def test_a_provider_that_is_set_up_wrongly_is_explained_by_its_setting(rig):
    url = App(rig.gateway, "desk").url()
    provider_says(rig, email_verified=None)
    assert "no email_verified, so user_claim" in Surfer().surf(url).text
    rig.provider.routes["/token"] = lambda fields: (401, {"error": "invalid_client"})
    assert "<code>auth.oidc.client_secret</code> is not set" in Surfer().surf(url).text


def test_the_provider_never_sees_the_clients_resource_and_its_id_token_opens_nothing(rig):
    provider_says(rig)
    App(rig.gateway, "desk").code(Surfer())
    assert not any("resource" in fields for _, fields in rig.provider.seen)
    assert not is_let_in(rig.gateway, rig.provider.sign(aud=rig.gateway.url()))


def id_jag(rig, **changes):
    claims = {"typ": "oauth-id-jag+jwt", "aud": rig.gateway.url(""), "resource": rig.gateway.url()}
    claims |= {"client_id": "desk", "sub": "u1", "email": "ann@example.test", "groups": ["bots"]}
    claims["email_verified"] = True
    assertion = rig.provider.sign(**claims | changes)
    return App(rig.gateway, "desk").post(grant_type=JWT_BEARER, assertion=assertion, client_secret=SECRET)


def test_an_id_jag_gives_a_token_for_its_resource_with_no_page(rig):
    for tokens in (id_jag(rig).json(), id_jag(rig, email=None).json()):
        rig.who("s", tokens["access_token"])
        assert rig.gateway.audit("--event", "call")[-1]["user"] == "ann@example.test"
        assert not is_let_in(rig.gateway, tokens, "/servers/s/mcp")


@pytest.mark.parametrize(
    "change",
    [
        *({"typ": "JWT"}, {"aud": "https://other.example"}, {"client_id": "bot"}, {"exp": 1}),
        *({"key": BOT_KEY}, {"resource": "https://other.example/mcp"}, {"sub": "u2"}),
        {"sub": "u9", "email": "boss@example.test", "email_verified": None},
    ],
)
def test_a_bad_id_jag_is_refused(rig, change):
    assert id_jag(rig).status_code == 200
    assert id_jag(rig, **change).json()["error"] in ("invalid_grant", "invalid_target")


def test_groups_follow_the_latest_sign_in_into_earlier_grants_and_thin_id_jags(rig):
    def tools(tokens):
        return list(rig.new_client(user=tokens["access_token"]).tools())

    app, who = App(rig.gateway), {"sub": "u5", "email": "eve@example.test"}
    provider_says(rig, groups=["bots\xa0"], **who)
    earlier = app.tokens(Surfer())
    thin = id_jag(rig, groups=None, email_verified=None, **who).json()
    assert tools(earlier) == tools(thin) == ["s__who"]
    provider_says(rig, groups=[], **who)
    app.tokens(Surfer())
    assert tools(earlier) == tools(thin) == []


def test_a_document_is_not_taken_from_where_its_url_redirects(rig):
    url = f"{rig.site.url}/go"
    document = {"client_id": url, "client_name": "App", "redirect_uris": [CALLBACK]}
    rig.site.routes |= {"/go": lambda _: (302, {}, {"location": "/there"}), "/there": document}
    assert "its URL redirects" in Surfer().surf(App(rig.gateway, url).url()).text


def test_tokens_need_their_client_and_provider_to_stay_in_the_config(rig, serve, mock):
    auth = {"oidc": {"issuer": rig.provider.url, "client_id": "gateway"}}
    desk = {"id": "desk", "redirect_uris": [CALLBACK]}
    gateway = serve({"s": mock().entry}, auth=auth | {"clients": [desk, "*"]}, access=EVERYBODY)
    provider_says(rig)
    both = [app.tokens(Surfer()) for app in (App(gateway, "desk"), App(gateway))]
    gateway.reload(auth=auth)
    assert [is_let_in(gateway, tokens) for tokens in both] == [False, True]
    gateway.reload(auth={"oidc": {"issuer": rig.issuer.url, "client_id": "gateway"}})
    assert not is_let_in(gateway, both[1])


def test_a_person_whom_the_provider_renames_keeps_their_taint(rig):
    rig.who("s", id_jag(rig, sub="u7", email="old@example.test").json()["access_token"])
    assert id_jag(rig, sub="u7", email="new@example.test").is_success
    assert "s__who" in rig.gateway.cli("taint", "show", "new@example.test").stdout
