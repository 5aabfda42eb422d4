"""One installation, as `recording.py` makes it and the tests open it again."""

import json
import os
import re
import sqlite3
import sys
import time
from contextlib import closing

from tests.support.gateway import Gateway
from tests.support.mock import MockServer
from tests.support.paths import ROOT
from tests.support.wire import ERAS

FIRST_RELEASE = ROOT / "tests/store/first_release_home"
FIRST_RELEASE_PROJECTS = ROOT / "tests/store/first_release_projects"
FIRST_RELEASE_DECISIONS = ROOT / "tests/store/first_release_decisions"
CONFIG, DATA, APP_FILE = "config/tidegate.yaml", "data", ".cursor/mcp.json"
ACCOUNT_KEY = "fake-key-of-alice-at-the-mail-server"
APPROVED = {"to": "approved@elsewhere.example", "note": "größe"}
OPEN = {"to": "open@elsewhere.example"}
ALLOWED = {"to": "allowed@elsewhere.example"}
_AGEING = ("approvals", "expires_at"), ("oauth_grants", "expires_at"), ("oauth_clients", "used_at")


def sample_mock(edit_says="Edits a file."):
    """A mock that answers for every server in the config, as the gateway's HTTP proxy.

    A stored account is bound to its server's URL, so that cannot hold the mock's own port.
    """
    sample_server = MockServer(revisions=ERAS)
    for name in ("inbox", "send", "clock", "purge"):
        sample_server.tool(name, description=f"The {name} tool.")(lambda request: "done")
    sample_server.tool("edit", description=edit_says)(lambda request: "done")
    return sample_server


class Installation(Gateway):
    """A gateway whose config and data are in a home folder of its own."""

    def __init__(self, home, sample_server):
        self.home = home
        self.env = {name: "" for name in os.environ if re.match("TIDEGATE_|XDG_|CODEX|CLAUDE", name)}
        self.env |= {
            "HOME": str(home),
            "http_proxy": f"http://127.0.0.1:{sample_server.port}",
            "no_proxy": "127.0.0.1",
        }
        super().__init__(home / "run", {}, env=self.env, database=None)
        self.config, self.data = home / CONFIG, home / DATA

    def run(self, *arguments):
        done = self.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout


def unpack(recorded, home):
    """Lay a recording out in `home`, with as long left on what expires as when it was made."""
    for file in filter(lambda one: one.is_file(), recorded.rglob("*")):
        text = file.read_text().replace("@HOME@", str(home)).replace("@PYTHON@", sys.executable)
        copy = home / file.relative_to(recorded)
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        copy.touch(0o600)
        copy.write_text(text)
    notes = json.loads((home / "notes.json").read_text())
    with closing(sqlite3.connect(home / DATA / "tidegate.db")) as database, database:
        database.executescript((home / "database.sql").read_text())
        age = time.time() - notes["recorded_at"]
        for table, column in _AGEING:
            database.execute(f"UPDATE {table} SET {column} = {column} + ?", [age])
    return notes
