"""An AI app reads with tools of its own, so it is tainted from its first call."""

import pytest

from tests.support.form_browser import FormBrowser
from tests.support.guarded_gateway import GuardedGateway
from tests.support.oauth import App
from tests.support.wire import ERAS
from tidegate.admin.client_setup.registry import CLIENTS

STRANGER, COLLEAGUE = {"to": "eve@stranger.example"}, {"to": "ann@example.com"}
CLIENT_NAMES = ["claude-ai", "claude-code", "codex-mcp-client", "gemini-cli-mcp-client", "Zed"]
CLIENT_NAMES += ["cursor-vscode (via mcp-remote 0.1.29)", "Visual Studio Code", "opencode"]


@pytest.fixture(scope="module")
def guarded(shared_harness):
    shared_harness.add("search", sink=True, effect="read")
    return GuardedGateway(shared_harness, users=40).start()


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", CLIENT_NAMES)
def test_a_client_that_names_a_known_app_starts_tainted(guarded, name, revision):
    app = guarded.agent(revision=revision, name=name)
    assert guarded.reason(app, "send", STRANGER) == "untrusted_destination"
    assert guarded.reason(app, "edit") == "tainted_change"
    assert guarded.reason(app, "send", COLLEAGUE) is None


@pytest.mark.parametrize("name", ["mcp", "authorized-importer", "nightly-report", 7])
def test_a_program_is_tainted_only_by_what_it_reads(guarded, name):
    assert guarded.reason(guarded.agent(name=name), "edit") is None


def test_clearing_an_apps_taint_clears_only_what_is_private_or_secret(guarded):
    app = guarded.agent(name="Cline")
    assert not app.call("search__who").get("isError")
    app.call("desk__vault")
    assert guarded.reason(app, "send", COLLEAGUE) == "secret_read"
    assert app.call("search__who")["isError"]
    guarded.run("taint", "clear", app.user)
    assert guarded.reason(app, "send", COLLEAGUE | {"body": "Again"}) is None
    assert not app.call("search__who").get("isError")
    assert guarded.reason(app, "edit") == "tainted_change"


@pytest.mark.parametrize("client", [one.name for one in CLIENTS])
def test_a_connected_apps_key_starts_tainted_whatever_it_calls_itself(guarded, client):
    key = guarded.run("keys", "create", "owner", "--name", client).strip()
    assert guarded.reason(guarded.harness.new_client(user=key), "edit") == "tainted_change"


def test_another_key_does_not(guarded):
    key = guarded.run("keys", "create", "owner", "--name", "backup script").strip()
    assert guarded.reason(guarded.harness.new_client(user=key), "edit") is None


def test_an_oauth_app_starts_tainted_and_sheds_nothing_by_registering_again(guarded):
    owner = FormBrowser("owner").sign_in_by_link(guarded.gateway)

    def signed_in(name):
        tokens = App(guarded.gateway, client_name=name).tokens(owner)
        return guarded.harness.new_client(user=tokens["access_token"])

    first = signed_in("Notes")
    assert guarded.reason(first, "edit") == "tainted_change"
    assert guarded.reason(first, "send", COLLEAGUE) is None
    first.call("desk__vault")
    assert guarded.reason(signed_in("Notes 2"), "send", COLLEAGUE) == "secret_read"
    guarded.run("taint", "clear", "owner")
    assert guarded.reason(signed_in("Notes 3"), "send", COLLEAGUE) is None
