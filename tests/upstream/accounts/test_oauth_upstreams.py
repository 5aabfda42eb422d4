"""Servers whose authorization server is a real oidc-provider, which rotates refresh tokens."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.form_browser import FormBrowser
from tests.support.gateway import KEYS, Gateway, eventually
from tests.support.mock import Fault
from tests.support.oauth import claims_of, refusals
from tests.support.providers import OIDC_CLIENT, OidcProvider
from tests.support.questions import call_answering
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of, verdict_of
from tests.upstream.accounts.protected_server import protect

LINKS = {"elicitation": {"url": {}}}
TOKEN_SECONDS = 5


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness, provider = shared_harness, OidcProvider()
    for name, revision in {"old": LEGACY, "new": MODERN, "asked": MODERN, "spare": MODERN}.items():
        protect(harness.add(name, "http", [revision]), provider.url)
    protect(harness.add("sse", "sse", ["2024-11-05"]), provider.url)
    protect(harness.add("bot", auth={"type": "client_credentials"} | OIDC_CLIENT), provider.url)
    harness.start()
    harness.provider = provider
    with provider.running(harness.gateway, TOKEN_SECONDS):
        harness.surfers = {name: FormBrowser(name).sign_in_by_link(harness.gateway) for name in ("alice", "bob")}
        yield harness


def link_in(result):
    verdict = verdict_of(result)
    assert (verdict["reason"], verdict["url"] in text_of(result)) == ("sign_in_required", True)
    return verdict["url"]


def connect(harness, user, server):
    result = harness.client(user=user).call("tidegate__connect", {"server": server})
    if result.get("isError"):
        assert f"{server} is connected" in harness.surfers[user].visit(link_in(result)).text


def me(harness, user, server):
    return text_of(harness.client(user=user).call(f"{server}__me"))


def test_a_server_that_wants_accounts_is_no_failure_and_its_challenge_stays_behind(harness):
    assert "spare: each user connects their own account" in harness.gateway.log
    client = harness.new_client(path="/servers/spare/mcp")
    (tool,) = client.result("tools/list")["tools"]
    assert (tool["name"], tool["inputSchema"]["properties"]["server"]["enum"]) == (
        "tidegate__connect",
        ["spare"],
    )
    response = client.post(client.message("tools/call", name="me"))
    assert (response.status_code, "www-authenticate" in response.headers) == (200, False)


@pytest.mark.parametrize("server", ["old", "new", "sse"])
def test_two_users_each_reach_it_with_their_own_token_which_no_file_holds(harness, server):
    session = harness.new_client(LEGACY)
    with session.stream() as news:
        connect(harness, "alice", server)
        assert next(news)["method"].endswith("list_changed")
    assert ("me" in harness.tools(server), harness.tools(server, "bob")) == (True, set())
    link_in(harness.client(user="bob").call(f"{server}__me"))
    connect(harness, "bob", server)
    assert [me(harness, user, server) for user in KEYS] == ["alice", "alice", "bob"]
    assert not any(token in harness.gateway.stored() for token in harness[server].tokens)
    assert not any(key in str(call.headers) for key in KEYS.values() for call in harness[server].seen)


def test_a_token_is_refreshed_once_for_all_calls_and_processes_and_the_session_stays(harness):
    connect(harness, "alice", "old")
    session = harness.who("old")
    with (
        ThreadPoolExecutor(8) as pool,
        Gateway(harness.folder / "second", harness.entries, flags=["--data", harness.gateway.data]) as second,
    ):
        clients = [WireClient(one) for one in (harness.gateway, second) * 4]
        for _ in range(2):
            before = harness["old"].tokens[-1]
            time.sleep(max(claims_of(before)["exp"] - time.time(), 0))
            assert {text_of(one) for one in pool.map(lambda client: client.call("old__me"), clients)} == {"alice"}
    assert harness.who("old") == session


def test_a_token_that_is_turned_away_is_renewed_and_the_call_runs_once(harness):
    connect(harness, "alice", "new")
    me(harness, "alice", "new")
    harness["new"].revoked.update(harness["new"].tokens)
    before = len(harness["new"].received())
    assert (me(harness, "alice", "new"), len(harness["new"].received())) == ("alice", before + 1)


def test_a_server_that_quotes_the_token_shows_nobody(harness):
    def quote(request):
        raise Fault(1, f"bad {request.headers['authorization']}")

    connect(harness, "alice", "new")
    harness["new"].act = quote
    said = harness.client().error("tools/call", name="new__act")["message"]
    assert said == "bad Bearer [secret removed by Tidegate]"


def test_more_scope_is_asked_for_together_with_the_old(harness):
    connect(harness, "bob", "new")
    page = harness.surfers["bob"].get(link_in(harness.client(user="bob").call("new__write")))
    assert "read write offline_access" in page.text
    harness.surfers["bob"].go_on(page)
    assert set(text_of(harness.client(user="bob").call("new__write")).split()) == {"read", "write"}


@pytest.mark.parametrize(("user", "revision"), [("alice", ERAS[0]), ("bob", ERAS[1])])
def test_a_client_that_opens_links_carries_on_by_itself(harness, user, revision):
    client, asked = harness.new_client(revision, LINKS, user=user), []
    declined = call_answering(client, "asked__me", lambda question: {"action": "decline"})
    link_in(declined["result"])
    with ThreadPoolExecutor() as pool:

        def open_link(question):
            asked.append(pool.submit(harness.surfers[user].visit, question["params"]["url"]))
            return {"action": "accept"}

        assert text_of(call_answering(client, "asked__me", open_link)["result"]) == user
    assert len(asked) == 1


def test_nobody_can_open_or_finish_anothers_link(harness):
    alice, bob = harness.surfers.values()
    link = link_in(harness.client().call("spare__me"))
    assert "tidegate login --user alice" in FormBrowser().get(link).text
    assert "made for someone else" in bob.get(link).text
    for victim in (bob, FormBrowser("bob")):
        at_the_provider = alice.visit(link, until=harness.provider.url).headers["location"]
        assert victim.visit(at_the_provider).status_code == 403
    assert "spare" not in harness.gateway.cli("accounts", "list").stdout
    assert refusals(harness.gateway, "oauth.callback", 2)


def test_the_gateway_can_have_one_account_for_everybody(harness):
    assert [me(harness, user, "bot") for user in ("alice", "bob")] == ["gateway"] * 2


def test_a_link_may_be_copied_with_the_comma_after_it(harness):
    text = text_of(harness.client(user="bob").call("spare__me"))
    (link,) = (word for word in text.split() if word.startswith("http"))
    assert [harness.surfers["bob"].get(link + mark).status_code for mark in ",."] == [200, 200]


def test_disconnecting_takes_effect_in_the_running_gateway(harness):
    connect(harness, "bob", "old")
    assert "Removed 1 account" in harness.gateway.cli("accounts", "disconnect", "old", "--user", "Bob").stderr
    eventually(lambda: harness.client(user="bob").call("old__me").get("isError"))


def test_login_connects_with_no_gateway_running_and_survives_a_new_secret(harness, tmp_path):
    gateway = Gateway(tmp_path, {"s": harness.entries["new"]}, env={"TIDEGATE_SECRET": "a" * 32})
    assert "tidegate login s" in gateway.cli("call", "s__me").stdout
    with gateway.spawn("login", "s") as login:
        FormBrowser("dana").visit(login.stdout.readline().strip())
        assert login.wait(30) == 0, login.stderr.read()
    assert gateway.cli("call", "s__me").stdout == "dana\n"
    assert json.loads(gateway.cli("accounts", "list", "--json").stdout) == [{"user": "owner", "server": "s"}]

    renewed = Gateway(tmp_path, gateway.servers, env={"TIDEGATE_SECRET": "b" * 32})
    assert "TIDEGATE_OLD_SECRET" in renewed.cli("keys", "rotate").stderr
    both = {"TIDEGATE_SECRET": "b" * 32, "TIDEGATE_OLD_SECRET": "a" * 32}
    assert Gateway(tmp_path, gateway.servers, env=both).cli("keys", "rotate").returncode == 0
    assert renewed.cli("call", "s__me").stdout == "dana\n"

    moved = Gateway(tmp_path, {"s": harness.entries["spare"]}, env={"TIDEGATE_SECRET": "b" * 32})
    assert "tidegate login s" in moved.cli("call", "s__me").stdout
