"""With no provider, on a laptop: the owner signs in by a link."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from joserfc import jwk, jwt

from tests.support.form_browser import Form, FormBrowser, query_of
from tests.support.gateway import AUTH, KEYS, Gateway, eventually
from tests.support.harness import hang
from tests.support.oauth import CALLBACK, App, claims_of, is_let_in, knock, refusals, register
from tests.support.wire import LEGACY


@pytest.fixture(scope="module")
def harness(shared_harness):
    shared_harness.add("s", effect="read").act = hang
    return shared_harness.start()


@pytest.fixture(scope="module")
def gateway(harness):
    return harness.gateway


@pytest.fixture(scope="module")
def owner(gateway):
    return FormBrowser("owner").sign_in_by_link(gateway)


@pytest.fixture(scope="module")
def app(gateway):
    return App(gateway, client_name="<script>\u202e")


def sql(gateway, statement):
    with closing(sqlite3.connect(gateway.data / "tidegate.db", timeout=10)) as database, database:
        database.execute(statement)


def test_a_link_signs_one_browser_in_and_a_key_signs_in_none(gateway, app):
    link = gateway.cli("login").stdout.strip()
    first, second = FormBrowser(), FormBrowser()
    assert (first.get(link).status_code, second.get(link).status_code) == (200, 403)
    assert "Allow" in first.get(app.url()).text
    assert "tidegate login" in second.get(app.url(), headers={"authorization": f"Bearer {KEYS['alice']}"}).text
    first.post(gateway.url("/oauth/sign-out"), data=Form(first.get(app.url())).fields)
    assert "tidegate login" in first.get(app.url()).text


def test_a_token_works_beside_keys_and_reaches_no_server_log_or_file(harness, gateway, app, owner):
    answer = query_of(owner.visit(app.url(scope="offline_access admin"), until=CALLBACK))
    assert (answer["state"], answer["iss"]) == ("s t&ate", gateway.url(""))
    tokens = app.redeem(answer["code"]).json()
    assert tokens["scope"] == "mcp"
    harness.who("s", tokens["access_token"])
    harness.who("s", "alice")
    assert "authorization" not in harness["s"].received()[-2].headers
    assert gateway.audit("--event", "call")[-2]["client"] == app.id
    for secret in (
        tokens["access_token"],
        tokens["refresh_token"],
        answer["code"],
        *owner.cookies.values(),
    ):
        assert secret not in gateway.stored()


def test_the_consent_page_shows_others_text_as_text_and_cannot_be_framed(app, owner):
    page = owner.get(app.url())
    assert "&lt;script&gt;" in page.text
    assert "\u202e" not in page.text
    assert CALLBACK in page.text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert query_of(owner.go_on(page, CALLBACK, decision="deny"))["error"] == "access_denied"


def test_a_consent_cannot_be_forged(gateway, app, owner):
    form = Form(owner.get(app.url()))
    theirs = Form(FormBrowser("mallory").sign_in_by_link(gateway).get(app.url())).fields
    forgeries = [
        FormBrowser().post(form.action, data=form.fields),
        owner.post(form.action, data=theirs),
        owner.post(form.action, data=form.fields | {"request": theirs["request"]}),
        owner.post(form.action, data=form.fields | {"csrf": ""}),
        owner.post(form.action, data=form.fields, headers={"origin": "http://127.0.0.1:9"}),
    ]
    assert [one.status_code for one in forgeries] == [403] * 5
    assert refusals(gateway, "oauth.consent", 5)


@pytest.mark.parametrize(
    "uri",
    [
        *("https://app.example/cb/", "https://app.example/CB", "https://app.example/cb?x=1"),
        *(
            "https://app.example:444/cb",
            "https://app.example.evil.test/cb",
            "http://app.example/cb",
        ),
        *(
            "http://127.0.0.1:5/callback",
            "http://localhost:5/callback/..",
            "http://localhost:5@evil.test/callback",
        ),
    ],
)
def test_a_redirect_uri_that_nearly_matches_gets_a_page_and_no_redirect(gateway, owner, uri):
    app = App(gateway, redirect_uris=["https://app.example/cb", "http://localhost/callback"])
    response = owner.get(app.url(redirect_uri=uri))
    assert (response.status_code, "has not registered" in response.text) == (400, True)
    assert "Allow" in owner.get(app.url(redirect_uri="http://localhost:51212/callback")).text


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
def test_a_bad_request_goes_back_to_a_local_app_and_never_to_a_strangers_site(gateway, app, change, error):
    answer = query_of(FormBrowser().get(app.url(**change)))
    assert (answer["error"], answer["iss"]) == (error, gateway.url(""))
    stranger = App(gateway, redirect_uris=["https://evil.test/"])
    assert FormBrowser().get(stranger.url(redirect_uri=None, **change)).status_code == 400


@pytest.mark.parametrize("change", [{"code_verifier": "w" * 50}, {"redirect_uri": CALLBACK + "2"}, {"code": "other"}])
def test_a_code_needs_its_verifier_and_redirect_uri(app, owner, change):
    form = {"code": app.code(owner)} | change
    assert app.redeem(**form).json()["error"] == "invalid_grant"


def test_a_code_is_its_clients_alone_and_a_second_use_revokes_what_the_first_gave(gateway, app, owner):
    assert App(gateway).redeem(app.code(owner)).json()["error"] == "invalid_grant"
    tokens = app.redeem(code := app.code(owner)).json()
    assert is_let_in(gateway, tokens)
    assert app.redeem(code).json()["error"] == "invalid_grant"
    assert not is_let_in(gateway, tokens)
    assert any("used before" in reason for reason in refusals(gateway, "oauth.token", 2))


def test_a_token_is_good_only_at_the_endpoint_that_it_was_asked_for(gateway, app, owner):
    tokens = app.tokens(
        owner,
        resource=gateway.url("/servers/s/mcp").upper().replace("SERVERS/S/MCP", "servers/s/mcp"),
    )
    assert (is_let_in(gateway, tokens, "/servers/s/mcp"), is_let_in(gateway, tokens)) == (
        True,
        False,
    )
    assert app.refresh(tokens, resource=gateway.url()).json()["error"] == "invalid_target"
    for origin in (gateway.url(""), gateway.url("/"), None):
        assert is_let_in(gateway, app.tokens(owner, resource=origin), "/servers/s/mcp")


def test_a_forged_or_altered_token_is_refused(gateway, app, owner):
    real = app.tokens(owner)["access_token"]
    head, body, signature = real.split(".")
    (published,) = gateway.http(None).get("/oauth/jwks.json").json()["keys"]
    header = {"typ": "at+jwt", "kid": published["kid"]}
    resigned = jwt.encode(header | {"alg": "ES256"}, claims_of(real), jwk.ECKey.generate_key("P-256"))
    confused = jwt.encode(header | {"alg": "HS256"}, claims_of(real), jwk.OctKey.import_key(published["x"]))
    other_body = app.tokens(owner)["access_token"].split(".")[1]
    for token in (
        f"eyJhbGciOiJub25lIn0.{body}.",
        f"{head}.{body}.",
        f"{head}.{other_body}.{signature}",
        resigned,
        confused,
        "..",
        "a.b.c",
    ):
        assert 'error="invalid_token"' in knock(gateway, token).headers["www-authenticate"]
    assert "the token is not signed by its issuer" in refusals(gateway, "http", 7)


@pytest.mark.sqlite
def test_a_token_expires_though_it_was_verified_before(gateway, app, owner):
    tokens = app.tokens(owner)
    grant = claims_of(tokens["access_token"])["sid"]
    sql(gateway, f"UPDATE oauth_grants SET expires_at = {time.time() + 3} WHERE id = '{grant}'")
    tokens = app.refresh(tokens).json()
    assert is_let_in(gateway, tokens)
    eventually(lambda: "has expired" in knock(gateway, tokens).text)
    eventually(lambda: app.refresh(tokens).status_code == 400)


@pytest.mark.sqlite
def test_parallel_refreshes_share_a_successor_and_a_late_one_revokes_the_family(harness, gateway, app, owner):
    first = app.tokens(owner)
    session = harness.new_client(LEGACY, user=first["access_token"])
    with ThreadPoolExecutor(5) as pool:
        answers = [one.json() for one in pool.map(app.refresh, [first] * 5)]
    assert len({one["refresh_token"] for one in answers} - {first["refresh_token"]}) == 1
    session.http.headers["authorization"] = f"Bearer {answers[0]['access_token']}"
    assert session.tools()
    assert App(gateway).refresh(answers[0]).json()["error"] == "invalid_grant"
    sql(gateway, "UPDATE oauth_grants SET rotated_at = rotated_at - 61")
    assert app.refresh(first).json()["error"] == "invalid_grant"
    assert app.refresh(answers[0]).json()["error"] == "invalid_grant"
    assert not is_let_in(gateway, answers[0])


@pytest.mark.parametrize("way", ["access_token", "refresh_token", "command"])
def test_revoking_ends_the_tokens_and_the_running_call(harness, gateway, app, way):
    tokens = app.tokens(FormBrowser("dana").sign_in_by_link(gateway))
    before, client = len(harness.acts("s")), harness.new_client(user=tokens["access_token"])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.error, "tools/call", name="s__act")
        eventually(lambda: harness.acts("s")[before:])
        if way == "command":
            assert "dana" in gateway.cli("people", "list").stdout
            assert "Ended 1 grant" in gateway.cli("people", "sign-out", "DANA").stderr
        else:
            App(gateway).post("/oauth/revoke", token=tokens[way])
            assert is_let_in(gateway, tokens)
            assert app.post("/oauth/revoke", token=tokens[way]).status_code == 200
        assert "revoked" in running.result()["message"]
    assert (is_let_in(gateway, tokens), app.refresh(tokens).status_code) == (False, 400)


def test_signing_out_or_forgetting_a_name_that_nobody_has_is_warned_of(gateway, app):
    app.tokens(FormBrowser("erin@example.test").sign_in_by_link(gateway))
    for command in ("sign-out", "forget"):
        assert "Did you mean `erin@example.test`?" in gateway.cli("people", command, "Erin").stderr
    assert "warning" not in gateway.cli("people", "forget", "erin@example.test").stderr


def test_a_new_signing_key_leaves_the_old_ones_tokens_unless_told_otherwise(gateway, app, owner):
    old = app.tokens(owner)
    assert gateway.cli("keys", "rotate").returncode == 0
    assert len(gateway.http(None).get("/oauth/jwks.json").json()["keys"]) == 2
    assert is_let_in(gateway, old)
    gateway.cli("keys", "rotate", "--now")
    eventually(lambda: not is_let_in(gateway, old))
    assert is_let_in(gateway, app.refresh(old).json())


def test_a_client_that_registered_a_secret_must_show_it(gateway, owner):
    app = App(gateway, token_endpoint_auth_method="client_secret_basic")
    code, secret = app.code(owner), app.registration["client_secret"]
    assert app.redeem(code).status_code == app.redeem(code, client_secret="wrong").status_code == 401
    assert app.redeem(code, auth=(app.id, secret)).status_code == 200
    assert secret not in gateway.stored()


@pytest.mark.sqlite
def test_an_unused_registration_expires_and_a_used_one_does_not(gateway, app, owner):
    unused = App(gateway)
    app.tokens(owner)
    sql(gateway, "UPDATE oauth_clients SET created_at = created_at - 90000")
    assert [owner.get(one.url()).status_code for one in (app, unused)] == [200, 400]


def test_a_code_that_is_used_twice_at_once_leaves_no_good_token(gateway, app, owner):
    for code in [app.code(owner) for _ in range(4)]:
        with ThreadPoolExecutor() as pool:
            answers = [one.json() for one in pool.map(app.redeem, [code, code])]
        assert not any("access_token" in one and is_let_in(gateway, one) for one in answers)


def test_a_refresh_can_narrow_a_token_to_one_endpoint(gateway, app, owner):
    narrow = app.refresh(app.tokens(owner, resource=None), resource=gateway.url("/servers/s/mcp"))
    paths = ("/servers/s/mcp", "/mcp")
    assert [is_let_in(gateway, narrow.json(), path) for path in paths] == [True, False]


def test_a_command_with_another_secret_says_so(gateway):
    for command in (["login"], ["keys", "rotate"]):
        done = gateway.cli(*command, env={"TIDEGATE_SECRET": "x" * 32})
        assert (done.returncode, "has another secret" in done.stderr) == (1, True)


def test_a_wrong_old_secret_is_warned_of(tmp_path):
    def rotate(new, old):
        env = {"TIDEGATE_SECRET": new * 32, "TIDEGATE_OLD_SECRET": old * 32}
        return Gateway(tmp_path, {}, env=env, database=None).cli("keys", "rotate").stderr

    assert "warning" not in rotate("b", "a")
    assert "TIDEGATE_OLD_SECRET did not sign" in rotate("c", "a")
    assert "warning" not in rotate("d", "c")


def test_an_allow_list_keeps_other_clients_out_and_ends_their_tokens(gateway, app, owner):
    tokens = app.tokens(owner)
    assert is_let_in(gateway, tokens)
    gateway.reload(auth=AUTH | {"clients": ["https://app.example/*"]})
    assert (is_let_in(gateway, tokens), app.refresh(tokens).status_code) == (False, 400)
    assert register(gateway).status_code == 400
    mixed = App(gateway, redirect_uris=["https://app.example/cb", CALLBACK])
    assert owner.get(mixed.url()).status_code == 403
    assert owner.get(mixed.url(redirect_uri=f"{CALLBACK}/")).status_code == 400

    def turned_down():
        details = [one["detail"] for one in gateway.audit("--event", "refusal")]
        return [one.get("redirect_uri") for one in details[-3:]]

    eventually(lambda: turned_down() == [CALLBACK, CALLBACK, f"{CALLBACK}/"])
    assert owner.get(mixed.url(redirect_uri="https://app.example/cb")).status_code == 200
