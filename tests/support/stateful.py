"""The config entry of `stateful_server.py`, and the means to change and watch that server."""

import json
import sys
from pathlib import Path

from tests.support.harness import is_running


class StatefulServer:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder

    def entry(self, *arguments, **options):
        """Its tools that act are labelled `add`, so that no call is held."""
        script = str(Path(__file__).with_name("stateful_server.py"))
        tools = {"use": {"effect": "add"}, "truncate": {"effect": "add"}}
        entry = {"command": sys.executable, "args": ["-IS", script, str(self._folder), *arguments]}
        return entry | {"reads": [], "tools": tools} | options

    def change(self, **changes):
        """These hold for the processes that start from now on."""
        (self._folder / "changes.json").write_text(json.dumps(changes))

    @property
    def started(self):
        path = self._folder / "starts"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    @property
    def running(self):
        return list(filter(is_running, self.started))


def details(result):
    assert not result.get("isError"), result
    return json.loads(result["content"][0]["text"])
