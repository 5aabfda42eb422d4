"""Uses the Tidegate that this Python has installed, and saves all that it stored as text."""

import json
import os
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.contracts.installation import (
    ACCOUNT_KEY,
    ALLOWED,
    APP_FILE,
    APPROVED,
    CONFIG,
    DATA,
    OPEN,
    Installation,
    sample_mock,
)
from tests.support.form_browser import FormBrowser
from tests.support.oauth import App
from tests.support.wire import ERAS, WireClient, verdict_of

SETTINGS = """\
servers:
  desk:
    url: http://desk.example/mcp
    tools:
      inbox: {effect: read, reads: [untrusted, private]}
      clock: {effect: read, reads: []}
      purge: {effect: read, reads: []}
      edit: {effect: read, reads: []}
      send: {effect: send, reads: [], destinations: [to]}
  mail:
    url: http://mail.example/mcp
    auth: key
    tools:
      clock: {effect: read, reads: []}
"""
APP_SETTINGS = """\
{
  // A comment, which is kept.
  "mcpServers": {
    "notes": {"url": "http://notes.example/mcp",
              "headers": {"X-Api-Key": "fake-notes-key-0123456789"}}
  }
}
"""
LEFT_OUT = ("run", "tidegate.db", "PATH", "bell", ".log", ".lock", ".gitignore")


def use(gateway):
    """Gives what a test has to know to use the installation again."""
    files = {CONFIG: SETTINGS, APP_FILE: APP_SETTINGS, "data/secret": "fake-secret-" * 4}
    for name, text in files.items():
        (gateway.home / name).parent.mkdir(mode=0o700, exist_ok=True)
        (gateway.home / name).write_text(text)
    gateway.run("connect", "cursor", "--yes")
    made = {
        user: gateway.run("keys", "create", user, "--group", "staff", "--json") for user in ("alice", "bob", "revoked")
    }
    keys = {user: one["key"] for user, one in made.items()}
    gateway.run("keys", "revoke", made["revoked"]["id"])
    with gateway:
        for revision in ERAS:
            with WireClient(gateway, revision, user=keys["bob"]) as bob:
                assert not bob.call("desk__edit").get("isError")
        with WireClient(gateway, user=keys["alice"]) as alice:
            browser = FormBrowser().sign_in_by_link(gateway)
            browser.visit(verdict_of(alice.call("mail__clock"))["url"], key=ACCOUNT_KEY)
            assert not alice.call("mail__clock").get("isError")
            app = App(gateway)
            tokens = app.tokens(browser)
            alice.call("desk__inbox")
            approved, allowed, still_open = (
                verdict_of(alice.call("desk__send", arguments))["approval"] for arguments in (APPROVED, ALLOWED, OPEN)
            )
            gateway.run("approvals", "approve", approved)
            gateway.run("approvals", "approve", allowed, "--trust")
            assert not alice.call("desk__send", ALLOWED).get("isError")
        gateway.run("block", "tool", "desk__purge", "--reason", "Too risky")
        status = gateway.run("status", "--json")
    return {
        "recorded_at": time.time(),
        "keys": keys,
        "approved": approved,
        "open": still_open,
        "oauth_client": app.id,
        "refresh_token": tokens["refresh_token"],
        "secret_fingerprint": status["secret_fingerprint"],
        "audit_records": len(gateway.audit()),
        "app_file": APP_SETTINGS,
    }


def record(folder):
    with tempfile.TemporaryDirectory() as name, sample_mock() as sample_server:
        home = Path(name).resolve()
        os.chdir(home)
        gateway = Installation(home, sample_server)
        save(home, use(gateway), folder, sys.executable)


def save(home, notes, folder, python):
    (home / "notes.json").write_text(json.dumps(notes, indent=1) + "\n")
    with closing(sqlite3.connect(home / DATA / "tidegate.db")) as database:
        (home / "database.sql").write_text("\n".join(database.iterdump()) + "\n")
    for file in filter(Path.is_file, home.rglob("*")):
        path = file.relative_to(home)
        if not any(word in file.name or word == path.parts[0] for word in LEFT_OUT):
            text = file.read_text().replace(str(home), "@HOME@")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text.replace(python, "@PYTHON@"))


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
