"""A server that is slow to start has its tools in a real app's first list."""

from tests.apps.apps import CODEX
from tests.apps.machine import Machine
from tests.apps.window import Window
from tests.support.stateful import StatefulServer


def test_codex_has_a_slow_servers_tools_in_its_first_list(tmp_path):
    """The delay outlasts Codex's default grace of one second, and the gateway's usual waits for a list."""
    (db := StatefulServer(tmp_path / "db")).change(delay=11)
    entry, project = db.entry(), tmp_path / "home/app"
    with Machine(project.parent) as machine:
        machine.run("git", "init", project)
        (file := machine.home / CODEX.user_file).parent.mkdir()
        file.write_text(CODEX.config({"db": {"command": [entry["command"], *entry["args"]]}}))
        machine.tidegate("init", "--yes", cwd=project)
        with Window(machine, CODEX, project) as window:
            assert CODEX.tool_name("tidegate", "db__get_details") in window.tools
