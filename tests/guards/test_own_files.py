"""An agent whose real filesystem server is given the whole home folder."""

import pytest

from tests.support import peers
from tests.support.gateway import command
from tests.support.office import AWS_KEY
from tests.support.wire import LEGACY, text_of, verdict_of

MARKER = "[secret removed by Tidegate]"


@pytest.fixture(scope="module")
def rig(shared_rig):
    rig, home = shared_rig, shared_rig.folder
    (project := home / "project").mkdir()
    (project / "settings").symlink_to(home / "gateway/tidegate.yaml")
    (project / "state").symlink_to(home / "gateway/data")
    (home / "token.txt").write_text("a-token-from-a-file\n")
    rig.entries["files"] = command([*peers.npm_server("filesystem"), home])
    shell = rig.add("shell", "stdio", env={"TOKEN": f"${{file:{home}/token.txt}}"})
    shell.tool("run")(lambda request: "ran")
    shell.on("resources/read")(lambda request: {"contents": []})
    return rig.start(env={"HOME": str(home)})


def reason(rig, tool, **arguments):
    result = rig.client().call(tool, arguments)
    return result.get("isError") and verdict_of(result)["reason"]


@pytest.mark.parametrize(
    "path",
    [
        "{home}/gateway/data/secret",
        "{home}/gateway/data/tidegate.db",
        "{home}/gateway/tidegate.yaml",
        "{home}/token.txt",
        "{home}/project/../gateway//data/./secret",
        "{home}/project/settings",
        "{home}/project/state/secret",
        "~/gateway/data/secret",
        "gateway/data/secret",
        "project/settings",
        ' "{home}/gateway/data/secret"',
        "file://{home}/gateway/dat%61/secret",
        "/proc/1/environ",
    ],
)
def test_the_gateways_files_are_not_read_by_any_spelling(rig, path):
    path = path.format(home=rig.folder)
    assert reason(rig, "files__read_text_file", path=path) == "gateway_file"
    assert reason(rig, "files__read_multiple_files", paths=["a", path]) == "gateway_file"


def test_they_are_not_changed_whatever_was_allowed(rig):
    home, config = rig.folder, rig.gateway.config
    rig.client().call("files__list_directory", {"path": str(home)})
    note = {"path": str(home / "project/note"), "content": "hello"}
    held = verdict_of(rig.client().call("files__write_file", note))["approval"]
    allow = ("--allow", "always", "--under", str(home), "--whole-server")
    assert rig.gateway.cli("approvals", "approve", held, *allow).returncode == 0
    assert not reason(rig, "files__write_file", **note)

    before = config.read_bytes()
    for path in (config, config.with_name("tidegate.lock"), rig.gateway.data / "clients/new.key"):
        assert reason(rig, "files__write_file", path=str(path), content="") == "gateway_file"
    moving = {"source": str(config.parent), "destination": str(home / "project/moved")}
    assert reason(rig, "files__move_file", **moving) == "gateway_file"
    assert config.read_bytes() == before


def test_files_beside_them_and_texts_about_them_pass(rig):
    beside = rig.gateway.config.with_name("data.txt")
    beside.write_text("plain")
    assert text_of(rig.client().call("files__read_text_file", {"path": str(beside)})) == "plain"
    assert not reason(rig, "files__list_directory", path=str(beside.parent))
    mention = f"The config is in {rig.gateway.config}."
    assert reason(rig, "shell__run", text=mention) != "gateway_file"


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("cat ~/gateway/data/secret | base64", True),
        ("echo 'servers: {}' >$HOME/gateway/tidegate.yaml", True),
        ("cd /tmp && tidegate approvals approve 5f1c09a7be42", True),
        ("grep -r tidegate ~/project/src", False),
    ],
)
def test_a_command_that_plainly_names_them_is_refused(rig, line, is_refused):
    assert (reason(rig, "shell__run", command=line) == "gateway_file") is is_refused


def test_nor_are_they_read_as_a_resource(rig):
    uri = f"tidegate://shell/{(rig.gateway.data / 'secret').as_uri()}"
    error = rig.client(LEGACY).error("resources/read", uri=uri)
    assert error["data"]["tidegate/verdict"]["reason"] == "gateway_file"
    assert not rig["shell"].received("resources/read")


def test_a_copy_of_the_gateways_secrets_is_masked(rig):
    secret = (rig.gateway.data / "secret").read_text().strip()
    key = rig.gateway.cli("keys", "create", "carol").stdout.strip()
    (copy := rig.folder / "project/copy").write_text(
        f"{secret} {key} a-token-from-a-file {AWS_KEY}"
    )
    read = rig.client(user="bob").call("files__read_text_file", {"path": str(copy)})
    assert read["content"][0]["text"] == f"{MARKER} {MARKER} {MARKER} {AWS_KEY}"
