"""In each real app, a held write is decided where the person is, and never by the app itself."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.apps.apps import CODEX, GEMINI, Codex
from tests.apps.machine import Machine
from tests.apps.terminal import Terminal
from tests.apps.window import Window
from tests.support import peers
from tests.support.desktop import Desktop
from tests.support.gateway import eventually
from tests.support.paths import ROOT

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Both apps have the filesystem server, and leave asking to Tidegate. Gemini may not move files."""
    with Machine(home := tmp_path_factory.mktemp("home")) as machine:
        (project := home / "app").mkdir()
        machine.run("git", "init", cwd=project)
        files = {"command": [*peers.npm_server("filesystem"), "."]}
        trusted = {str(project): {"trust_level": "trusted"}}
        texts = {
            CODEX: CODEX.config({"files": files}, projects=trusted),
            GEMINI: GEMINI.config({"files": files}),
        }
        for app, text in texts.items():
            (home / app.user_file).parent.mkdir()
            (home / app.user_file).write_text(text)
        (policies := home / ".gemini/policies").mkdir()
        (policies / "mine.toml").write_text(
            '[[rule]]\ntoolName = "mcp_files_move_file"\ndecision = "deny"\npriority = 1\n'
        )
        machine.tidegate("init", "--yes", "--only-tidegate-asks", cwd=project)
        yield machine


def edit(window, name):
    """Have the model add a mark to a file, and return the result. A second run would add a second mark."""
    (window.project / name).write_text("runs: \n")
    arguments = {"path": name, "edits": [{"oldText": "runs: ", "newText": "runs: I"}]}
    return window.call(window.app.tool_name("tidegate", "files__edit_file"), arguments)


def runs(window, name):
    return (window.project / name).read_text().count("I")


def test_in_codexs_terminal_one_answer_runs_a_held_write_once(machine):
    with (
        Terminal() as terminal,
        ThreadPoolExecutor() as pool,
        Window(machine, CODEX, machine.home / "app", terminal=terminal) as window,
    ):
        result = pool.submit(edit, window, "asked.txt")
        terminal.wait_for("3. For an hour")
        assert terminal.shows("2. Allow once")
        assert terminal.shows("Tidegate holds a call: Edit a file")
        assert terminal.shows("+ | runs: I")
        assert runs(window, "asked.txt") == 0
        # Codex drops a key that comes just as a form appears.
        eventually(lambda: terminal.type("2") or wait([result], timeout=1).done, within=120)
        assert "+runs: I" in result.result()
    assert machine.tidegate("approvals", "list", "--all").count("asked.txt") == 1
    assert runs(window, "asked.txt") == 1


@pytest.mark.parametrize("has_full_access", [True, False], ids=["full access", "exec"])
def test_codex_approves_nothing_by_itself_and_the_text_says_how_to_go_on(machine, has_full_access):
    name = f"held-{has_full_access}.txt"
    codex = Codex(*["--dangerously-bypass-approvals-and-sandbox"] * has_full_access)
    with (
        Terminal() as terminal,
        Window(machine, codex, machine.home / "app", terminal=terminal if has_full_access else None) as window,
    ):
        approval = re.search(r"open http://\S+/(\w+) or run `tidegate approvals show \1`", text := edit(window, name))
        assert approval, text
        assert runs(window, name) == 0
        machine.tidegate("approvals", "approve", approval[1])
        edit(window, name)
        assert runs(window, name) == 1


def test_in_gemini_one_click_on_the_page_lets_the_waiting_call_finish(machine):
    desktop = Desktop(machine.home / "desktop")
    env = desktop.env | {"PATH": f"{desktop.folder}:{machine.env['PATH']}"}
    with ThreadPoolExecutor() as pool, Window(machine, GEMINI, machine.home / "app", env) as window:
        assert GEMINI.tool_name("tidegate", "files__move_file") not in window.tools
        result = pool.submit(edit, window, "clicked.txt")
        link = desktop.page()
        assert runs(window, "clicked.txt") == 0
        machine.run(sys.executable, "-m", "tests.support.desktop", link, " once", cwd=ROOT)
        assert "+runs: I" in result.result(120)
    assert runs(window, "clicked.txt") == 1
    assert len(desktop.runs("xdg-open")) == len(desktop.runs("notify-send")) == 1
