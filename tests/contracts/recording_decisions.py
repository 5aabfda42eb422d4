"""Has a release connect apps whose servers have rules, and saves all that it stored as text."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.contracts.installation import CONFIG, DATA
from tests.contracts.recording import save

_DB, _MAIL = {"command": "db-mcp"}, {"command": "mail-mcp"}
_HOOK = {"hooks": [{"type": "command", "command": "grep -v mcp__mail__send"}]}
FILES = {
    ".claude.json": json.dumps({"mcpServers": {"db": _DB, "mail": _MAIL}}),
    ".claude/settings.json": json.dumps({"permissions": {"deny": ["mcp__db__drop"]}, "hooks": {"PreToolUse": [_HOOK]}}),
    ".codex/config.toml": '[mcp_servers.db]\ncommand = "other-db-mcp"\ndefault_tools_approval_mode = "prompt"\n',
    ".gemini/settings.json": json.dumps({"mcpServers": {"db": _DB | {"trust": True}, "mail": _MAIL}}),
    ".gemini/mcp-server-enablement.json": json.dumps({"mail": {"enabled": False}}),
}


def use(home, python):
    for name, text in (FILES | {CONFIG: "servers:\n", "data/secret": "fake-secret-" * 4}).items():
        (home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).write_text(text)
    command = [python, "-m", "tidegate", "init", "--yes", "--config", home / CONFIG, "--data", home / DATA]
    subprocess.run(command, env={"HOME": str(home)}, cwd=home, check=True)
    return {"recorded_at": time.time()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        home, python = Path(name).resolve(), sys.argv[2]
        save(home, use(home, python), Path(sys.argv[1]).absolute(), python)
