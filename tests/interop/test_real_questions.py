"""The npm servers, which speak only a legacy revision, with clients that can be asked."""

import pytest

from tests.support.gateway import Gateway, command, eventually
from tests.support.peers import npm_server
from tests.support.questions import EVERYTHING, accept, call_answering, respond
from tests.support.typescript import SDKS, drive
from tests.support.wire import LEGACY, MODERN, WireClient, text_of

SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "A thought."}, "model": "m"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    servers = {name: command(npm_server(name)) for name in ("everything", "filesystem")}
    servers["everything"]["effect"] = "read"
    with Gateway(tmp_path_factory.mktemp("questions"), servers) as gateway:
        yield gateway


def roots_of(folder):
    return {"roots": [{"uri": folder.resolve().as_uri()}]}


@pytest.mark.parametrize("sdk", SDKS)
def test_the_typescript_sdks_sample_elicit_and_give_roots(gateway, sdk):
    def call(name, **arguments):
        return ["callTool", {"name": f"everything__{name}", "arguments": arguments}]

    answers = {
        "sampling/createMessage": SAMPLED,
        "elicitation/create": accept(name="typed in"),
        "roots/list": {"roots": [{"uri": "file:///project"}]},
    }
    steps = [
        call("trigger-sampling-request", prompt="Think."),
        call("trigger-elicitation-request"),
        call("get-roots-list"),
    ]
    results = drive(gateway, sdk, steps, capabilities=EVERYTHING, answers=answers)
    for result, expected in zip(results, ("A thought.", "typed in", "file:///project"), strict=True):
        assert expected in text_of(result)


def test_a_stateless_client_follows_a_link_that_the_server_requires(gateway):
    arguments = {"url": "https://example.com/in", "errorPath": True}
    with WireClient(gateway, MODERN, capabilities=EVERYTHING) as client:
        response = call_answering(
            client,
            "everything__trigger-url-elicitation",
            lambda _: {"action": "accept", "roots": []},
            arguments,
        )
    assert "completed" in text_of(response["result"])


def test_a_client_without_tasks_gets_a_report_that_needs_one_and_a_question_on_the_way(gateway):
    with WireClient(gateway, MODERN, capabilities={"elicitation": {}}) as client:
        response = call_answering(
            client,
            "everything__simulate-research-query",
            lambda _: accept(interpretation="snake"),
            {"topic": "python", "ambiguous": True},
        )
    assert "snake" in text_of(response["result"])


@pytest.mark.parametrize(("revision", "user"), [(MODERN, "alice"), (LEGACY, "bob")])
def test_the_filesystem_server_has_its_roots_by_the_first_call(gateway, tmp_path, revision, user):
    with WireClient(gateway, revision, user=user, capabilities={"roots": {}}) as client:
        response = call_answering(client, "filesystem__list_allowed_directories", lambda _: roots_of(tmp_path))
    assert str(tmp_path.resolve()) in text_of(response["result"])


def test_a_session_is_asked_for_roots_between_calls_and_again_when_they_change(gateway, tmp_path):
    declared, path = {"roots": {"listChanged": True}}, "/servers/filesystem/mcp"
    with (
        WireClient(gateway, LEGACY, capabilities=declared, path=path) as client,
        client.stream() as news,
    ):
        client.tools()
        for folder in (tmp_path / "one", tmp_path / "two"):
            folder.mkdir()
            respond(client, next(one for one in news if "id" in one), roots_of(folder))
            eventually(lambda name=folder.name: text_of(client.call("list_allowed_directories")).endswith(name))
            client.notify("notifications/roots/list_changed")


def test_a_client_on_another_machine_cannot_widen_a_commands_folders(serve, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    servers = {"files": command([*npm_server("filesystem"), allowed])}
    gateway = serve(servers, public_url="https://gw.example")
    with WireClient(gateway, MODERN, capabilities={"roots": {}}) as client:
        response = call_answering(client, "files__list_allowed_directories", lambda _: roots_of(tmp_path))
    assert text_of(response["result"]).endswith("allowed")
