"""Running the official conformance suite, and reading its verdicts."""

import json
import re
import subprocess

from tests.support.peers import NODE, PEERS

_SCRIPT = PEERS / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"


def suite_command(folder, *arguments):
    return [NODE, "--require", PEERS / "loopback.cjs", _SCRIPT, *arguments, "-o", folder]


def run_suite(folder, *arguments):
    """The process, and each scenario's checks."""
    done = subprocess.run(suite_command(folder, *arguments), capture_output=True, text=True)
    scenarios = read_checks(folder)
    assert scenarios, done.stdout + done.stderr
    return done, scenarios


def read_checks(folder):
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in folder.glob("**/checks.json")
    }


def faults(scenarios):
    return {
        f"{name}: {check['id']}": check.get("errorMessage")
        for name, checks in scenarios.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
