"""Has a release connect apps in two projects, whose servers clash, and saves all that it stored as text."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.contracts.installation import CONFIG, DATA
from tests.contracts.recording import save

DESK_URL = "http://desk.example/mcp"


def use(home, python):
    wiki, search = {"url": "http://wiki.example/mcp"}, {"command": "search-mcp"}
    script = {"command": "sh", "args": ["-c", "exec lint-mcp ${LINT_LEVEL}"]}
    local = {str(home / "app"): {"mcpServers": {"search": search, "notes": {"command": "app-notes"}}}}
    servers = {
        ".cursor/mcp.json": {"search": search, "notes": {"command": "notes-mcp"}},
        "app/.gemini/settings.json": {"db": {"command": "db-mcp", "timeout": 60000}, "wiki": wiki, "lint": script},
        "lib/.gemini/settings.json": {"db": {"command": "db-mcp"}, "wiki": wiki, "desk": {"url": DESK_URL}},
        ".gemini/settings.json": {},
    }
    files = {name: json.dumps({"mcpServers": entries}, indent=2) for name, entries in servers.items()}
    files |= {".claude.json": json.dumps({"projects": local}), "data/secret": "fake-secret-" * 4}
    for name, text in (files | {CONFIG: f"servers:\n  desk:  # Mine\n    url: {DESK_URL}\n"}).items():
        (home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).write_text(text)
    command = [python, "-m", "tidegate", "init", "--yes", "--config", home / CONFIG, "--data", home / DATA]
    for project in ("app", "lib"):
        subprocess.run(command, env={"HOME": str(home), "LINT_LEVEL": "1"}, cwd=home / project, check=True)
    return {"recorded_at": time.time()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        home, python = Path(name).resolve(), sys.argv[2]
        save(home, use(home, python), Path(sys.argv[1]).absolute(), python)
