"""Running the official conformance suite, and reading its verdicts."""

import json
import re
import subprocess

from tests.support.peers import NODE, PEERS

_SCRIPT = PEERS / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"


def run_suite(folder, *arguments):
    """The process, and each scenario's checks."""
    command = [NODE, "--require", PEERS / "loopback.cjs", _SCRIPT, *arguments, "-o", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    scenarios = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in folder.glob("**/checks.json")
    }
    assert scenarios, done.stdout + done.stderr
    return done, scenarios


def faults(scenarios):
    return {
        f"{name}: {check['id']}": check.get("errorMessage")
        for name, checks in scenarios.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
