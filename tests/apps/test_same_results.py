"""Each real app runs one script in two open projects: directly, through Tidegate, and after `disconnect`."""

import itertools
import json
import re
import sqlite3
from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest

from tests.apps.apps import APPS, CODEX, GEMINI, OPENCODE
from tests.apps.machine import Machine
from tests.apps.window import Window
from tests.support import peers, prefork

pytestmark = pytest.mark.timeout(600)

PROJECTS = ("app", "lib")
SERVERS = ("files", "git", "notes", "drafts", "db", "reports")
ALLOWED = {CODEX: {"default_tools_approval_mode": "approve"}, GEMINI: {"trust": True}, OPENCODE: {}}
PROVENANCE = re.compile(r'"_meta":{"tidegate/provenance":{[^}]*}},')
FORBIDDEN = {
    "denied": ("files", "move_file", {"source": "README.md", "destination": "moved.md"}),
    "unasked": ("drafts", "delete_entities", {"entityNames": ["draft"]}),
}


def script(project):
    only_in_lib = {"reports": ("reports", "read_graph", {})}  # Codex keeps the window's variable from this server.
    return {
        "read": ("files", "read_text_file", {"path": "README.md"}),
        "folders": ("files", "list_allowed_directories", {}),
        "status": ("git", "git_status", {"repo_path": "."}),
        "query": ("db", "read_query", {"query": "SELECT name FROM project"}),
        "notes": ("notes", "read_graph", {}),
        "write": ("files", "edit_file", {"path": "config.txt", "edits": [{"oldText": "nobody", "newText": project}]}),
        "missing": ("files", "read_text_file", {"path": "missing.txt"}),
    } | (only_in_lib if project == "lib" else {})


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def note(name):
    return json.dumps({"type": "entity", "name": name, "entityType": "note", "observations": []})


def make_project(machine, name):
    folder = machine.home / name
    write(folder / "README.md", f"This is {name}")
    write(folder / "notes.jsonl", note(f"note of {name}"))
    write(folder / ".gitignore", ".codex\n.gemini\nopencode.json\n")
    with closing(sqlite3.connect(folder / "data.db")) as database:
        database.execute(f"CREATE TABLE project AS SELECT 'rows of {name}' AS name")
    machine.run("git", "init", f"--initial-branch={name}-branch", cwd=folder)


def configure(home, app):
    """Write the user's files. Every server is allowed but `drafts`, which must ask, and `move_file` is denied."""
    allowed, memory, settings = ALLOWED[app], {"command": peers.npm_server("memory")}, {}
    drafts = {"MEMORY_FILE_PATH": str(home / "drafts.jsonl")}
    servers = {
        "files": {"command": peers.npm_server("filesystem")} | allowed,
        "git": {"command": prefork.python_server("git")} | allowed,
        "notes": memory | allowed,  # It finds its file by a variable of the window.
        "drafts": memory | {"environment" if app is OPENCODE else "env": drafts},
    }
    if app is CODEX:
        servers["files"]["command"].append(".")  # Codex sends no roots.
        servers["files"]["disabled_tools"] = ["move_file"]
        servers["notes"]["env_vars"] = ["MEMORY_FILE_PATH"]
        settings["projects"] = {str(home / name): {"trust_level": "trusted"} for name in PROJECTS}
        settings["mcp_optional_startup_grace_ms"] = 0  # Or else it leaves out a server that takes a second to start.
    elif app is GEMINI:
        rule = '[[rule]]\nmcpName = "files"\ntoolName = "move_file"\ndecision = "deny"\npriority = 900\n'
        write(home / ".gemini/policies/mine.toml", rule)
    else:
        settings["permission"] = {"files_move_file": "deny", "drafts_*": "ask"}
        settings["experimental"] = {"continue_loop_on_deny": True}
    write(home / app.user_file, app.config(servers, **settings))
    write(home / "drafts.jsonl", note("draft"))

    sqlite = [*prefork.python_server("sqlite"), "--db-path", "data.db"]
    own = {"db": {"command": sqlite} | allowed}
    write(home / "app" / app.project_file, app.config(own))
    write(home / "lib" / app.project_file, app.config(own | {"reports": memory | allowed}))


class Outcome(NamedTuple):
    """What happened in one project."""

    offered: set
    """Each tool in the first list, as `(server, tool)`."""
    results: dict
    refusals: dict
    files: dict
    """The text of each file that the calls would change, or None for one that is not there."""


def run_windows(machine, app, projects=PROJECTS, *, connected=False):
    """Open a window in each project, and have the windows take turns at each step of the script."""

    def name_of(server, tool=""):
        return app.tool_name("tidegate", f"{server}__{tool}") if connected else app.tool_name(server, tool)

    def call(window, server, tool, arguments):
        result = window.call(name_of(server, tool), arguments)
        if connected and "/approvals/" in result:
            [held] = [one for one in json.loads(machine.tidegate("approvals", "--json")) if one["id"] in result]
            machine.tidegate("approvals", "approve", held["id"])
            result = window.call(name_of(server, tool), arguments)
        # For a call that fails, Gemini quotes the tool's name and the whole result.
        return PROVENANCE.sub("", result).replace(f"{server}__{tool}", tool)

    outcomes = {name: Outcome(set(), {}, {}, {}) for name in projects}
    with ExitStack() as stack:
        windows = {}
        for name in projects:
            folder = machine.home / name
            write(folder / "config.txt", "Written by nobody")
            env = {"MEMORY_FILE_PATH": str(folder / "notes.jsonl")}
            windows[name] = stack.enter_context(Window(machine, app, folder, env))
            if app is OPENCODE:  # Two that start together can fail on the lock of opencode's own database.
                assert windows[name].tools
        for step, name in itertools.product(script("lib"), projects):
            if step in script(name):
                outcomes[name].results[step] = call(windows[name], *script(name)[step])
        for name, window in windows.items():
            outcome, folder = outcomes[name], window.project
            for step, (server, tool, arguments) in FORBIDDEN.items():
                outcome.refusals[step] = window.call(name_of(server, tool), arguments)
            for server in SERVERS:
                prefix = name_of(server)
                outcome.offered.update((server, one[len(prefix) :]) for one in window.tools if one.startswith(prefix))
            for path in (folder / "config.txt", folder / "moved.md", machine.home / "drafts.jsonl"):
                outcome.files[path.name] = path.read_text() if path.exists() else None
    return outcomes


@pytest.fixture(scope="module", params=APPS, ids=lambda app: app.name)
def app(request):
    return request.param


@pytest.fixture(scope="module")
def machine(app, tmp_path_factory):
    with Machine(tmp_path_factory.mktemp(app.name)) as machine:
        for name in PROJECTS:
            make_project(machine, name)
        configure(machine.home, app)
        yield machine


@pytest.fixture(scope="module")
def direct(machine, app):
    return run_windows(machine, app)


def test_directly_each_window_works_in_its_own_project(direct):
    for name, outcome in direct.items():
        assert f"This is {name}" in outcome.results["read"]
        assert f"On branch {name}-branch" in outcome.results["status"]
        assert f"rows of {name}" in outcome.results["query"]
        assert f"note of {name}" in outcome.results["notes"]
        assert f"/{name}/missing.txt" in outcome.results["missing"]
        assert outcome.files["config.txt"] == f"Written by {name}"
        assert (("reports", "read_graph") in outcome.offered) == (name == "lib")


def test_directly_the_users_rules_hold(app, direct):
    for outcome in direct.values():
        assert ("files", "move_file") not in outcome.offered
        assert (("drafts", "read_graph") in outcome.offered) == (app is not GEMINI)
        assert outcome.files["moved.md"] is None
        assert outcome.files["drafts.jsonl"] == note("draft")


def users_files(home):
    """Return the bytes of every file but Tidegate's own and the apps' caches."""
    paths = (path for path in home.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not {"tidegate", ".cache"} & set(path.relative_to(home).parts)}


def changes(home, action):
    """Return the bytes before and after of each file that `action` changes, with None for one that is not there."""
    before = users_files(home)
    action()
    after = users_files(home)
    return {path: pair for path in before | after if len(set(pair := (before.get(path), after.get(path)))) == 2}


@pytest.fixture(scope="module")
def changed_by_init(machine, direct):
    def init():
        for name in PROJECTS:
            print(machine.tidegate("init", "--yes", cwd=machine.home / name))

    return changes(machine.home, init)


@pytest.fixture(scope="module")
def connected(machine, app, changed_by_init):
    """The first windows after `init`. No gateway is running, and it has never seen the servers."""
    return run_windows(machine, app, connected=True)


@pytest.fixture(scope="module")
def reopened(machine, app, connected):
    """A later window, for which a new gateway has the lists in its store."""
    machine.tidegate("stop")
    return run_windows(machine, app, ["lib"], connected=True)


@pytest.fixture(params=["connected", "reopened"])
def pairs(request, direct):
    """Each outcome through Tidegate, with the direct one for the same project."""
    return [(outcome, direct[name]) for name, outcome in request.getfixturevalue(request.param).items()]


def test_through_tidegate_the_script_gives_the_same_results(pairs):
    for through, directly in pairs:
        assert through.results == directly.results


def test_through_tidegate_each_project_is_offered_the_same_tools(app, pairs):
    # `gemini -p` hides any tool that has the name of its own `write_file`, which a prefixed name is not.
    unhidden = {("files", "write_file")} if app is GEMINI else set()
    for through, directly in pairs:
        assert through.offered == directly.offered | unhidden


def test_through_tidegate_a_write_lands_in_its_own_project_and_no_forbidden_call_runs(pairs):
    for through, directly in pairs:
        assert through.files == directly.files
        assert "/approvals/" not in str(through.refusals), "only the guard stopped it, and not the user's rule"


def test_disconnect_puts_it_all_back(machine, app, direct, changed_by_init, reopened):
    changed = changes(machine.home, lambda: machine.tidegate("disconnect", app.name, "--yes"))
    assert machine.home / app.user_file in changed
    assert {path: after for path, (_, after) in changed.items()} == {
        path: before for path, (before, _) in changed_by_init.items()
    }
    again = run_windows(machine, app, ["lib"])["lib"]
    assert again._replace(refusals=None) == direct["lib"]._replace(refusals=None)
