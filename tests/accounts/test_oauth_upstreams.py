"""Servers whose authorization server is a real oidc-provider, which rotates refresh tokens."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.accounts.protected import protect
from tests.support.gateway import KEYS, Gateway, eventually
from tests.support.mock import Fault
from tests.support.oauth import claims_of, refusals
from tests.support.providers import OIDC_CLIENT, OidcProvider
from tests.support.questions import call_answering
from tests.support.surfer import Surfer
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of, verdict_of

LINKS = {"elicitation": {"url": {}}}
TOKEN_SECONDS = 5


@pytest.fixture(scope="module")
def rig(shared_rig):
    rig, provider = shared_rig, OidcProvider()
    for name, revision in {"old": LEGACY, "new": MODERN, "asked": MODERN, "spare": MODERN}.items():
        protect(rig.add(name, "http", [revision]), provider.url)
    protect(rig.add("sse", "sse", ["2024-11-05"]), provider.url)
    protect(rig.add("bot", auth={"type": "client_credentials"} | OIDC_CLIENT), provider.url)
    rig.start()
    rig.provider = provider
    with provider.running(rig.gateway, TOKEN_SECONDS):
        rig.surfers = {name: Surfer(name).sign_in_by_link(rig.gateway) for name in ("alice", "bob")}
        yield rig


def link_in(result):
    verdict = verdict_of(result)
    assert (verdict["reason"], verdict["url"] in text_of(result)) == ("sign_in_required", True)
    return verdict["url"]


def connect(rig, user, server):
    result = rig.client(user=user).call("tidegate__connect", {"server": server})
    if result.get("isError"):
        assert f"{server} is connected" in rig.surfers[user].surf(link_in(result)).text


def me(rig, user, server):
    return text_of(rig.client(user=user).call(f"{server}__me"))


def test_a_server_that_wants_accounts_is_no_failure_and_its_challenge_stays_behind(rig):
    assert "spare: each user connects their own account" in rig.gateway.log
    client = rig.new_client(path="/servers/spare/mcp")
    (tool,) = client.result("tools/list")["tools"]
    assert (tool["name"], tool["inputSchema"]["properties"]["server"]["enum"]) == (
        "tidegate__connect",
        ["spare"],
    )
    response = client.post(client.message("tools/call", name="me"))
    assert (response.status_code, "www-authenticate" in response.headers) == (200, False)


@pytest.mark.parametrize("server", ["old", "new", "sse"])
def test_two_users_each_reach_it_with_their_own_token_which_no_file_holds(rig, server):
    session = rig.new_client(LEGACY)
    with session.stream() as news:
        connect(rig, "alice", server)
        assert next(news)["method"].endswith("list_changed")
    assert ("me" in rig.tools(server), rig.tools(server, "bob")) == (True, set())
    link_in(rig.client(user="bob").call(f"{server}__me"))
    connect(rig, "bob", server)
    assert [me(rig, user, server) for user in KEYS] == ["alice", "alice", "bob"]
    assert not any(token in rig.gateway.stored() for token in rig[server].tokens)
    assert not any(key in str(call.headers) for key in KEYS.values() for call in rig[server].seen)


def test_a_token_is_refreshed_once_for_all_calls_and_processes_and_the_session_stays(rig):
    connect(rig, "alice", "old")
    session = rig.who("old")
    with (
        ThreadPoolExecutor(8) as pool,
        Gateway(rig.folder / "second", rig.entries, flags=["--data", rig.gateway.data]) as second,
    ):
        clients = [WireClient(one) for one in (rig.gateway, second) * 4]
        for _ in range(2):
            before = rig["old"].tokens[-1]
            time.sleep(max(claims_of(before)["exp"] - time.time(), 0))
            assert {text_of(one) for one in pool.map(lambda client: client.call("old__me"), clients)} == {"alice"}
    assert rig.who("old") == session


def test_a_token_that_is_turned_away_is_renewed_and_the_call_runs_once(rig):
    connect(rig, "alice", "new")
    me(rig, "alice", "new")
    rig["new"].revoked.update(rig["new"].tokens)
    before = len(rig["new"].received())
    assert (me(rig, "alice", "new"), len(rig["new"].received())) == ("alice", before + 1)


def test_a_server_that_quotes_the_token_shows_nobody(rig):
    def quote(request):
        raise Fault(1, f"bad {request.headers['authorization']}")

    connect(rig, "alice", "new")
    rig["new"].act = quote
    said = rig.client().error("tools/call", name="new__act")["message"]
    assert said == "bad Bearer [secret removed by Tidegate]"


def test_more_scope_is_asked_for_together_with_the_old(rig):
    connect(rig, "bob", "new")
    page = rig.surfers["bob"].get(link_in(rig.client(user="bob").call("new__write")))
    assert "read write offline_access" in page.text
    rig.surfers["bob"].go_on(page)
    assert set(text_of(rig.client(user="bob").call("new__write")).split()) == {"read", "write"}


@pytest.mark.parametrize(("user", "revision"), [("alice", ERAS[0]), ("bob", ERAS[1])])
def test_a_client_that_opens_links_carries_on_by_itself(rig, user, revision):
    client, asked = rig.new_client(revision, LINKS, user=user), []
    declined = call_answering(client, "asked__me", lambda question: {"action": "decline"})
    link_in(declined["result"])
    with ThreadPoolExecutor() as pool:

        def open_link(question):
            asked.append(pool.submit(rig.surfers[user].surf, question["params"]["url"]))
            return {"action": "accept"}

        assert text_of(call_answering(client, "asked__me", open_link)["result"]) == user
    assert len(asked) == 1


def test_nobody_can_open_or_finish_anothers_link(rig):
    alice, bob = rig.surfers.values()
    link = link_in(rig.client().call("spare__me"))
    assert "tidegate login --user alice" in Surfer().get(link).text
    assert "made for someone else" in bob.get(link).text
    for victim in (bob, Surfer("bob")):
        at_the_provider = alice.surf(link, until=rig.provider.url).headers["location"]
        assert victim.surf(at_the_provider).status_code == 403
    assert "spare" not in rig.gateway.cli("accounts", "list").stdout
    assert refusals(rig.gateway, "oauth.callback", 2)


def test_the_gateway_can_have_one_account_for_everybody(rig):
    assert [me(rig, user, "bot") for user in ("alice", "bob")] == ["gateway"] * 2


def test_a_link_may_be_copied_with_the_comma_after_it(rig):
    text = text_of(rig.client(user="bob").call("spare__me"))
    (link,) = (word for word in text.split() if word.startswith("http"))
    assert [rig.surfers["bob"].get(link + mark).status_code for mark in ",."] == [200, 200]


def test_disconnecting_takes_effect_in_the_running_gateway(rig):
    connect(rig, "bob", "old")
    assert "Removed 1 account" in rig.gateway.cli("accounts", "disconnect", "old", "--user", "Bob").stderr
    eventually(lambda: rig.client(user="bob").call("old__me").get("isError"))


def test_login_connects_with_no_gateway_running_and_survives_a_new_secret(rig, tmp_path):
    gateway = Gateway(tmp_path, {"s": rig.entries["new"]}, env={"TIDEGATE_SECRET": "a" * 32})
    assert "tidegate login s" in gateway.cli("call", "s__me").stdout
    with gateway.spawn("login", "s") as login:
        Surfer("dana").surf(login.stdout.readline().strip())
        assert login.wait(30) == 0, login.stderr.read()
    assert gateway.cli("call", "s__me").stdout == "dana\n"
    assert json.loads(gateway.cli("accounts", "list", "--json").stdout) == [{"user": "owner", "server": "s"}]

    renewed = Gateway(tmp_path, gateway.servers, env={"TIDEGATE_SECRET": "b" * 32})
    assert "TIDEGATE_OLD_SECRET" in renewed.cli("keys", "rotate").stderr
    both = {"TIDEGATE_SECRET": "b" * 32, "TIDEGATE_OLD_SECRET": "a" * 32}
    assert Gateway(tmp_path, gateway.servers, env=both).cli("keys", "rotate").returncode == 0
    assert renewed.cli("call", "s__me").stdout == "dana\n"

    moved = Gateway(tmp_path, {"s": rig.entries["spare"]}, env={"TIDEGATE_SECRET": "b" * 32})
    assert "tidegate login s" in moved.cli("call", "s__me").stdout
