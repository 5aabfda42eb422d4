"""An app that the first release connected still reaches its servers, and can be disconnected."""

import json
import os
import re
import subprocess

from tests.contracts.installation import APP_FILE
from tests.support.wire import LEGACY, text_of


def test_its_entry_works_and_disconnecting_restores_its_file(released):
    file = released.home / APP_FILE
    entry = json.loads(re.sub(r"(?m)^\s*//.*", "", file.read_text()))["mcpServers"]["tidegate"]
    assert entry["args"][:6] == ["-P", "-m", "tidegate", "stdio", "--client", "cursor"]
    hello = {"protocolVersion": LEGACY, "capabilities": {}}
    hello["clientInfo"] = {"name": "cursor", "version": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [entry["command"], *entry["args"]]
    try:
        with subprocess.Popen(command, env=os.environ | released.env, **pipes) as app:
            ask(app, "initialize", hello)
            assert text_of(ask(app, "tools/call", {"name": "desk__clock"})) == "done"
            assert "notes__clock" in [one["name"] for one in ask(app, "tools/list", {})["tools"]]
        assert "fake-notes-key-0123456789" in [one.headers.get("x-api-key") for one in released.server.seen]
    finally:
        released.cli("stop")

    released.run("disconnect", "cursor", "--yes")
    assert file.read_text() == released.notes["app_file"]


def ask(app, method, params):
    message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    print(json.dumps(message), file=app.stdin, flush=True)
    return next(one for one in map(json.loads, app.stdout) if one.get("id") == method)["result"]
