"""What two gateways on one PostgreSQL have in common."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.form_browser import FormBrowser, query_of
from tests.support.gateway import Gateway, eventually
from tests.support.oauth import CALLBACK, App, is_let_in
from tests.support.postgres import PASSWORD, SECRET, fresh_database
from tests.support.replicas import check_the_audit, replicas, twin_of
from tests.support.wire import LEGACY

SCIM_TOKEN = "the-token-of-the-directory"
OTHER_SECRET = "another-secret-that-is-long-enough-0123456789"


@pytest.fixture(scope="module")
def guarded(shared_harness, tmp_path_factory):
    auth = {"scim": {"token": SCIM_TOKEN}}
    with replicas(shared_harness, tmp_path_factory.mktemp("second"), auth=auth, guard={"hosts": ["*"]}) as guarded:
        yield guarded


def elsewhere(guarded, folder, *arguments, text=None, **env):
    """A command on a machine that has the config, and no data."""
    machine = Gateway(folder, {}, database=guarded.database.url)
    machine.config.write_text(text or guarded.gateway.config.read_text())
    done = machine.cli(*arguments, env=env)
    assert not (machine.data / "tidegate.db").exists()
    assert "Traceback" not in done.stderr and PASSWORD not in done.stderr
    return done


def test_a_taint_holds_for_the_very_next_call_at_the_other_and_so_does_clearing_it(guarded):
    for _ in range(5):
        twin = twin_of(guarded, agent := guarded.agent())
        assert guarded.reason(twin, "edit") is None
        agent.call("desk__inbox")
        assert guarded.reason(twin, "edit") == "tainted_change"
    guarded.run("taint", "clear", agent.user)
    assert guarded.reason(twin, "edit", {"say": "cleared"}) is None


def test_a_conversation_has_the_same_taint_and_typed_words_at_both(guarded):
    twin = twin_of(guarded, host := guarded.agent())

    def is_held(conversation, to):
        named = {"tidegate/conversation": {"id": conversation}}
        return bool(twin.call("desk__send", {"to": to}, _meta=named).get("isError"))

    assert not is_held("a", "eve@far.example")
    host.call("desk__inbox", _meta={"tidegate/conversation": {"id": "a", "typed": ["Tell bob@far.example."]}})
    assert is_held("a", "eve@far.example") and not (is_held("a", "bob@far.example") or is_held("b", "eve@far.example"))
    guarded.run("taint", "clear", host.user, "--conversation", "a")
    assert not is_held("a", "eve@far.example")


def test_a_corrected_label_and_its_undoing_hold_at_both(guarded):
    twin = twin_of(guarded, agent := guarded.agent("inbox"))
    guarded.run("approvals", "approve", held := guarded.hold(agent, "mystery"), "--only-reads")
    assert guarded.reason(twin, "mystery", {"repo": "one"}) is None
    guarded.run("approvals", "undo", held)
    assert [guarded.reason(one, "mystery", {"repo": "two"}) for one in (twin, agent)] == ["tainted_change"] * 2


def test_an_approval_is_spent_once_in_a_race(guarded):
    agent = guarded.agent()
    guarded.run("approvals", "approve", guarded.hold(agent, "purge", {"say": "once"}))
    racers = [twin_of(guarded, agent) if n % 2 else guarded.agent(user=agent.user) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda one: one.call("desk__purge", {"say": "once"}), racers))
    assert sum(not result.get("isError") for result in results) == 1
    check_the_audit(guarded)


def test_keys_and_blocks_from_any_machine_hold_at_both(guarded, tmp_path):
    made = json.loads(elsewhere(guarded, tmp_path, "keys", "create", "carol", "--json").stdout)
    both = guarded.gateway, guarded.second
    assert all(is_let_in(gateway, made["key"]) for gateway in both)
    elsewhere(guarded, tmp_path, "keys", "revoke", made["id"])
    eventually(lambda: not any(is_let_in(gateway, made["key"]) for gateway in both))

    twin = twin_of(guarded, guarded.agent())
    elsewhere(guarded, tmp_path, "block", "tool", "desk__move")
    eventually(lambda: "error" in twin.request("tools/call", name="desk__move"))


def test_a_changed_definition_is_accepted_once_for_both(guarded):
    twin = twin_of(guarded, agent := guarded.agent("inbox"))
    next(one for one in guarded.server.lists["tools"] if one["name"] == "clock")["description"] = "New"
    guarded.second.stop()
    guarded.second.start()
    assert guarded.reason(twin, "clock") == "definition_changed"
    assert "clock" in guarded.run("pins")
    guarded.run("pins", "accept", "desk__clock")
    assert guarded.reason(twin, "clock") is None
    guarded.gateway.stop()
    guarded.gateway.start()
    assert guarded.reason(agent, "clock") is None


def test_an_oauth_flow_begins_at_one_and_ends_at_the_other(guarded):
    app, owner = App(guarded.gateway), FormBrowser("owner").sign_in_by_link(guarded.gateway)
    code = query_of(owner.visit(app.url(resource=None), until=CALLBACK))["code"]
    assert App(guarded.second, app.id).redeem(code).status_code == 200
    assert app.redeem(code).status_code == 400


def test_changes_to_one_user_at_both_are_all_kept(guarded):
    doors = [gateway.http(SCIM_TOKEN) for gateway in (guarded.gateway, guarded.second)]
    made = doors[0].post("/scim/v2/Users", json={"userName": "dana", "title": "a\0b"}).json()

    def add_address(number):
        change = {"op": "add", "path": "emails", "value": [{"value": f"{number}@example.com"}]}
        path = f"/scim/v2/Users/{made['id']}"
        return doors[number % 2].patch(path, json={"Operations": [change]}).status_code

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(add_address, range(12))) == {200}
    assert len(doors[1].get(f"/scim/v2/Users/{made['id']}").json()["emails"]) == 12
    assert doors[1].get("/scim/v2/Users?startIndex=9999999999").json()["Resources"] == []


def test_the_audit_is_one_chain_whatever_text_it_is_given(guarded, tmp_path):
    twin = twin_of(guarded, agent := guarded.agent())
    for number, one in enumerate([agent, twin] * 3):
        one.call("desk__clock", {"say": f"\uffff0000 é {number}"})
    legacy = guarded.agent(user=agent.user, revision=LEGACY)
    legacy.request("tools/call", name="a\0\ud83d\uffff_%")
    twin.call("desk__clock")
    check_the_audit(guarded)
    filters = "--user", agent.user.upper(), "--tool", "desk__c*", "--event", "call", "--since", "1h"
    assert len(json.loads(elsewhere(guarded, tmp_path, "audit", *filters, "--json").stdout)) == 7


@pytest.mark.parametrize("fault", ["servers: {a: {url: '${UNSET}'}}", "servers: [unclosed"])
def test_commands_find_the_database_in_a_broken_config(guarded, tmp_path, fault):
    guarded.run("block", "tool", "desk__pay")
    text = f"{fault}\ndatabase: {guarded.database.url.replace(PASSWORD, '${PASSWORD}')}\n"
    assert "desk__pay" in elsewhere(guarded, tmp_path, "block", text=text, PASSWORD=PASSWORD).stdout
    assert "PASSWORD is not set" in elsewhere(guarded, tmp_path, "block", text=text).stderr


def test_a_replicas_data_folder_alone_leads_to_the_database(guarded):
    guarded.run("block", "tool", "desk__share")
    assert "desk__share" in guarded.second.cli("block", env={"TIDEGATE_CONFIG": ""}).stdout


def test_the_console_opens_from_another_machine(guarded, tmp_path):
    link = elsewhere(guarded, tmp_path, "console").stdout.strip()
    assert link.startswith((guarded.gateway.url(""), guarded.second.url("")))
    assert FormBrowser().visit(link).status_code == 200


@pytest.mark.parametrize(
    ("change", "env", "remedy"),
    [
        (("", ""), {"TIDEGATE_SECRET": ""}, "set TIDEGATE_SECRET"),
        (("", ""), {"TIDEGATE_SECRET": OTHER_SECRET}, "another secret"),
        ((PASSWORD, f"{PASSWORD}@/#?"), {}, "Correct the user and password"),
        (("/test_", "/none_"), {}, "Create it"),
        (("postgresql:", "mysql:"), {}, "not a PostgreSQL URL"),
        (("/test_", "/a?sslmode=verify-ca&sslrootcert=/none"), {}, "path of each certificate"),
        (("postgresql:", "postgres:"), {"PGSSLMODE": "require"}, "SSL"),
    ],
)
def test_a_mistake_gets_one_message(guarded, tmp_path, change, env, remedy):
    text = f"servers: {{}}\ndatabase: '{guarded.database.url.replace(*change)}'"
    done = elsewhere(guarded, tmp_path, "serve", "--port", "0", text=text, **env)
    assert done.returncode == 1 and remedy in done.stderr and done.stderr.count("\n") == 1


def test_a_reload_cannot_change_the_database(guarded):
    gateway, config = guarded.gateway, guarded.gateway.config.read_text()
    gateway.config.write_text(config.replace("/test_", "/other_"))
    assert "cannot change `database`" in gateway.cli("reload").stderr
    gateway.config.write_text(config)
    assert PASSWORD not in gateway.stored()


def test_the_secret_is_changed_with_every_replica_stopped(serve):
    gateway = serve({}, database=fresh_database().url, auth={})
    assert gateway.cli("keys", "list", "--json").stdout.strip() == "[]"
    secrets = {"TIDEGATE_SECRET": OTHER_SECRET, "TIDEGATE_OLD_SECRET": SECRET}
    afar = secrets | {"TIDEGATE_DATA": str(gateway.data / "other")}
    assert "Stop every replica" in gateway.cli("keys", "rotate", env=afar).stderr
    gateway.stop()
    assert gateway.cli("keys", "rotate", env=secrets).returncode == 0
    assert "verifies" in gateway.cli("audit", "verify", env=secrets).stdout
    assert "another secret" in gateway.cli("keys", "list").stderr
    assert gateway.cli("audit", "prune", "--before", "2100-01-01", env=secrets).returncode == 0
    assert "verifies: 1 record," in gateway.cli("audit", "verify", env=secrets).stdout
