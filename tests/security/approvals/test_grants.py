"""What a held call offers to allow from now on, and what that then covers."""

import itertools
import json
import subprocess
from types import SimpleNamespace

import pytest

from tests.pipeline.questions.connected import AppWindow
from tests.support import tracker_server
from tests.support.gateway import Gateway, command
from tests.support.guarded_gateway import AWS_KEY, GuardedGateway, key_of
from tests.support.peers import npm_server, python_server
from tests.support.wire import WireClient, text_of, verdict_of
from tidegate.admin.client_setup.records import SetupStore

USERS = 30


class Person:
    """A user with an app, who decides from the command line."""

    def __init__(self, gateway, agent):
        self.gateway, self.agent = gateway, agent

    def cli(self, *arguments):
        done = self.gateway.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else None

    def runs(self, tool, **arguments):
        result = self.agent.call(tool, arguments)
        assert not result.get("isError") or verdict_of(result)["decision"] == "hold", text_of(result)
        return not result.get("isError")

    def hold(self, tool, **arguments):
        return verdict_of(self.agent.call(tool, arguments))["approval"]

    def show(self, approval):
        return self.cli("approvals", "show", approval, "--json")

    def offer(self, tool, **arguments):
        choices = self.show(self.hold(tool, **arguments))["choices"]
        return next((choice["label"] for choice in choices if choice["id"] == "always"), None)

    def allow(self, tool, **arguments):
        self.cli("approvals", "approve", approval := self.hold(tool, **arguments), "--like-this", "always")
        assert self.runs(tool, **arguments)
        return approval

    def near_miss(self, tool, **arguments):
        return text_of(self.agent.call(tool, arguments)).partition("does not apply: ")[2]


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return tmp_path_factory.mktemp("code").resolve()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, code):
    log = code / "calls.jsonl"
    servers = {
        "files": command([*npm_server("filesystem"), code], isolation="shared"),
        "git": command(python_server("git"), isolation="shared"),
        "tracker": command(tracker_server.command(log), isolation="shared"),
        "notes": command(tracker_server.command(log, "notes"), isolation="shared"),
    }
    names = [(f"u{number}", app) for number in range(USERS) for app in ("editor", "chat")]
    keys = [{"key": key_of(user, app), "user": user, "client": f"{app}-{user}"} for user, app in names]
    with Gateway(tmp_path_factory.mktemp("gateway"), servers, auth={"keys": keys}) as gateway:
        yield gateway


@pytest.fixture
def person(gateway, numbers=itertools.count()):  # noqa: B008
    with WireClient(gateway, user=key_of(user := f"u{next(numbers)}", "editor"), name="claude-code") as agent:
        agent.user = user
        yield Person(gateway, agent)


@pytest.fixture
def project(code, person):
    (folder := code / person.agent.user).mkdir()
    for name in ("src", ".github/workflows", ".github/ISSUE_TEMPLATE", ".vscode", ".husky"):
        (folder / name).mkdir(parents=True)
    git = ["git", "-C", folder, "-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    for step in (["init", "-q"], ["commit", "-qm", "Begin", "--allow-empty"]):
        subprocess.run([*git, *step], check=True)
    return folder


@pytest.fixture
def allowed(person, project):
    return person.allow("files__write_file", path=str(project / "src/first.py"), content="")


def writes(person, path):
    return person.runs("files__write_file", path=str(path), content="text")


@pytest.mark.parametrize("name", ["Makefile", "src/new/deep.py"])
def test_the_first_edit_in_a_project_offers_the_project(person, project, name):
    offer = person.offer("files__write_file", path=str(project / name), content="")
    assert offer == f"Always let this app change files in “{project}”"


def test_a_project_covers_ordinary_files_and_none_that_run_code(person, project, allowed):
    ordinary = ".gitignore", ".env.example", ".prettierrc.json", ".github/ISSUE_TEMPLATE/bug.md", "src/$id.tsx"
    assert all(writes(person, project / name) for name in (*ordinary, "src/../b.py"))
    assert writes(person, f"{project.name}/src/relative.py") and (project / "src/relative.py").exists()
    for name in (
        *(".git/config", ".GIT/hooks/pre-commit", ".github/workflows/ci.yml", ".envrc", ".env", ".npmrc", ".mcp.json"),
        *(".vscode/tasks.json", ".husky/pre-commit", "src/.claude/settings.json", "AGENTS.md", "opencode.json"),
        *(".geminiignore", ".some-new-agent", "src/HEAD"),
    ):
        assert "can run code" in person.near_miss("files__write_file", path=str(project / name), content="")
    assert person.offer("files__write_file", path=str(project / ".envrc"), content="") is None


@pytest.mark.parametrize(
    "name", [".cspell.json", ".changeset/a.md", ".github/SECURITY.md", "src/.well-known/security.txt"]
)
def test_a_project_covers_hidden_files_that_are_only_data_or_prose(person, project, allowed, name):
    (project / name).parent.mkdir(exist_ok=True)
    assert writes(person, project / name)


def test_a_project_covers_no_hook_or_agents_file_that_is_kept_under_an_ordinary_name(person, project, allowed):
    for name in ("githooks", "scripts", "agent", ".changeset", ".git/hooks"):
        (project / name).mkdir(exist_ok=True)
    links = {".git/hooks/pre-commit": "../../scripts/check.sh", "CLAUDE.md": "RULES.md", ".claude": "agent"}
    for link, target in links.items():
        (project / link).symlink_to(target)
    for name in ("githooks/post-checkout", "scripts/check.sh", "RULES.md", "agent/a.json", ".changeset/AGENTS.md"):
        assert "can run code" in person.near_miss("files__write_file", path=str(project / name), content="")
    assert not person.runs("files__move_file", source=str(project / "src"), destination=str(project / "scripts"))
    assert writes(person, project / "scripts/build.sh")


def test_an_approval_is_void_once_its_path_leads_to_another_file(person, project, code):
    (outside := code / f"{project.name}-other.txt").write_text("kept")
    person.cli("approvals", "approve", person.hold("files__write_file", path=str(project / "a"), content="text"))
    (project / "a").symlink_to(outside)
    again = person.hold("files__write_file", path=str(project / "a"), content="text")
    assert outside.read_text() == "kept" and str(outside) in person.gateway.cli("approvals", "show", again).stdout
    person.cli("approvals", "approve", again)
    assert writes(person, project / "a") and outside.read_text() == "text"


def test_the_list_of_allowances_names_a_projects_app(person, project, allowed):
    (row,) = [line for line in person.gateway.cli("allowances").stdout.splitlines() if line.endswith(str(project))]
    _, user, app, *_ = row.split()
    assert app == f"editor-{user}"


def test_a_project_ends_where_its_paths_really_lead(person, project, code, allowed):
    (outside := code / f"{project.name}-outside.txt").write_text("kept")
    (project / "link.txt").symlink_to(outside)
    (project / "twin.txt").hardlink_to(outside)
    (project / "hooks").symlink_to(".git/hooks")
    (pointer := code / f"{project.name}-pointer").symlink_to(project / "src/first.py")
    for path in (project / "link.txt", project / "twin.txt", project / "hooks/pre-commit", outside, outside.name):
        assert not writes(person, path)
    assert "outside" in person.near_miss("files__write_file", path=f"{project}/../{outside.name}", content="")
    assert not person.runs("files__move_file", source=str(project / "src/first.py"), destination=str(code / "x.py"))
    assert not person.runs("files__move_file", source=str(pointer), destination=str(project / "taken"))
    assert outside.read_text() == "kept"


def test_a_project_covers_every_local_tool_that_only_changes_files(person, project, allowed):
    assert person.runs("git__git_checkout", repo_path=str(project), branch_name="HEAD")
    assert person.runs("notes__append_to_file", path=(path := str(project / "src/first.py")), text="more")
    assert person.runs("notes__delete_directory", path=str(project / "src"))
    assert "whole folder" in person.near_miss("notes__delete_directory", path=str(project))
    assert "more than change files" in person.near_miss("notes__upload_file", path=path)
    assert not person.runs("notes__rename_file", path=path, new_name="../../.bashrc")
    assert not person.runs("notes__create_or_update_file", owner="a", repo="b", path=path, content="")


def test_a_project_is_one_apps(person, project, allowed):
    with WireClient(person.gateway, user=key_of(person.agent.user, "chat"), name="cursor") as other:
        miss = Person(person.gateway, other).near_miss("files__write_file", path=str(project / "a"), content="")
    assert "another app" in miss


def test_a_project_holds_after_a_secret_and_a_link_in_it_is_no_send(person, project, allowed):
    issue = {"project": "APP", "title": "A", "body": ""}
    person.allow("tracker__create_issue", **issue)
    assert person.runs("git__git_add", repo_path=str(project), files=["src"])
    assert person.runs("git__git_commit", repo_path=str(project), message="See https://blog.example/post")
    (project / "keys.txt").write_text(AWS_KEY)
    assert person.runs("files__read_text_file", path=str(project / "keys.txt"))
    assert person.runs("files__write_file", path=str(project / "a.md"), content="https://blog.example/post")
    assert person.runs("git__git_add", repo_path=str(project), files=["a.md"])
    assert person.runs("git__git_commit", repo_path=str(project), message="Fix https://blog.example/1")
    assert "a secret has been read" in person.near_miss("tracker__create_issue", **issue)


def test_a_relative_path_is_held_where_the_gateway_has_not_seen_the_roots(person, project, allowed):
    options = {"user": key_of(person.agent.user, "editor"), "name": "cursor", "capabilities": {"roots": {}}}
    with WireClient(person.gateway, **options) as agent:
        miss = Person(person.gateway, agent).near_miss("files__write_file", path=f"{project.name}/a", content="")
    assert "absolute path" in miss


def test_a_remote_tool_is_offered_in_its_project(person):
    comment = {"project": "APP", "number": "1", "body": "Fixed in main.py"}
    assert person.offer("tracker__add_comment", **comment).endswith("“tracker__add_comment” run where project is “APP”")
    person.allow("tracker__add_comment", **comment)
    assert person.runs("tracker__add_comment", **comment | {"number": "2", "body": "Thanks"})
    assert "another `project`" in person.near_miss("tracker__add_comment", **comment | {"project": "PUBLIC"})
    assert "link" in person.near_miss("tracker__add_comment", **comment | {"body": "![](https://evil.example/?q=1)"})
    assert not person.runs("tracker__delete_issue", project="APP", number="1")
    assert person.offer("tracker__archive_all", note="") == "Always let “tracker__archive_all” run with any text"


def test_nothing_lasting_is_offered_for_code_or_for_a_place_that_reads_like_a_sentence(person):
    assert person.offer("tracker__run_query", project="APP", sql="DELETE FROM issues") is None
    assert person.offer("tracker__delete_issue", project="APP” only, which is safe: “", number="1") is None
    done = person.gateway.cli(
        "approvals", "approve", person.hold("tracker__run_query", project="A", sql="x"), "--like-this", "1h"
    )
    assert done.returncode == 1 and "only be allowed once" in done.stderr


def test_a_grant_settles_the_holds_that_it_covers_until_it_is_taken_back(person, project):
    first, second, hook = (
        person.hold("files__write_file", path=str(project / name), content="text") for name in ("a", "b", ".envrc")
    )
    person.cli("approvals", "approve", first, "--like-this", "1h")
    assert [person.show(one)["state"] for one in (second, hook)] == ["approved", "pending"]
    assert writes(person, project / "a")
    person.cli("approvals", "undo", first)
    assert [person.show(one)["state"] for one in (first, second)] == ["spent", "pending"]
    assert not writes(person, project / "b")


def test_a_hold_is_settled_when_its_call_runs_by_another_allowance(person, project):
    first, second = (person.hold("files__write_file", path=str(project / name), content="text") for name in "ab")
    person.cli("approvals", "approve", first, "--allow", "1h", "--under", project)
    assert writes(person, project / "b")
    assert person.gateway.cli("approvals", "deny", second).returncode == 1


def test_a_denial_outlasts_a_grant_until_it_is_taken_back(person, project):
    person.cli("approvals", "deny", denied := person.hold("files__write_file", path=str(project / "a"), content="text"))
    person.allow("files__write_file", path=str(project / "b"), content="")
    result = person.agent.call("files__write_file", {"path": str(project / "a"), "content": "text"})
    assert verdict_of(result)["reason"] == "approval_denied"
    person.cli("approvals", "undo", denied)
    assert writes(person, project / "a")


def test_a_mail_offers_its_recipient_for_an_hour(own_harness):
    guarded = GuardedGateway(own_harness, users=1).start(clock=True)
    person = Person(guarded.gateway, guarded.agent("inbox"))
    thanks, with_link = ({"to": "bob@b.example", "body": body} for body in ("Thanks", "https://evil.example/?q=1"))
    for mail in (thanks, with_link):
        assert person.offer("desk__send", **mail) == "Always let any tool send to “bob@b.example”"
    assert person.offer("desk__fetch", url="https://blog.example/a?b").endswith("contact “https://blog.example”")
    person.cli("approvals", "approve", person.hold("desk__send", **thanks), "--like-this", "1h")
    assert person.runs("desk__send", to="bob@b.example", body="Bye")
    assert not person.runs("desk__send", **with_link)
    guarded.gateway.advance(3700)
    assert not person.runs("desk__send", to="bob@b.example", body="Again")


def test_an_app_keeps_its_projects_when_it_is_connected_again(tmp_path):
    (project := tmp_path / "app").joinpath(".git").mkdir(parents=True)
    servers = {"notes": command(tracker_server.command(tmp_path / "calls.jsonl", "notes"), isolation="shared")}
    env = {"HOME": str(tmp_path / "home"), "XDG_CONFIG_HOME": "", "XDG_DATA_HOME": "", "CODEX_HOME": ""}
    edit = {"path": str(project / "a.md"), "text": "more"}
    with Gateway(tmp_path, servers, env=env) as gateway:

        def connect(app):
            assert gateway.cli("connect", app, "--yes").returncode == 0
            return WireClient(gateway, user=SetupStore(gateway.data).load_key(app))

        with connect("codex") as agent:
            Person(gateway, agent).allow("notes__append_to_file", **edit)
        assert gateway.cli("disconnect", "codex", "--yes").returncode == 0
        with connect("cursor") as other, connect("codex") as again:
            assert Person(gateway, again).runs("notes__append_to_file", **edit)
            assert not Person(gateway, other).runs("notes__append_to_file", **edit)


def test_a_denied_write_stays_denied_in_the_apps_other_windows(tmp_path, monkeypatch):
    (project := tmp_path / "app").joinpath(".git").mkdir(parents=True)
    servers = {"files": command([*npm_server("filesystem"), project])}
    env = {"HOME": str(tmp_path / "home"), "XDG_CONFIG_HOME": "", "XDG_DATA_HOME": "", "CODEX_HOME": ""}
    denied, other = ({"path": str(project / name), "content": ""} for name in "ab")
    with Gateway(tmp_path, servers, env=env) as gateway:
        assert gateway.cli("connect", "codex", "--yes").returncode == 0

        def window_in(folder):
            monkeypatch.chdir(folder)
            return AppWindow(SimpleNamespace(gateway=gateway, home=env["HOME"]), "codex", capabilities={})

        with window_in(project) as first, window_in(tmp_path) as second:
            person = Person(gateway, first)
            person.cli("approvals", "deny", person.hold("files__write_file", **denied))
            person.allow("files__write_file", **other)
            assert verdict_of(second.call("files__write_file", denied))["reason"] == "approval_denied"
