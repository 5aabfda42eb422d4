"""Running the official conformance suite, and reading its verdicts."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.peers import NODE, PEERS

_NODE = NODE, "--require", PEERS / "loopback.cjs"
_STAND_IN = Path(__file__).with_name("stand_in.py")
_SCRIPT = PEERS / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"


def suite_command(folder, *arguments):
    return [*_NODE, _SCRIPT, *arguments, "-o", folder]


class Suite:
    """One process for many runs, since the suite takes longer to load than a scenario takes to run."""

    def __enter__(self):
        command = [*_NODE, Path(__file__).with_name("repeat.mjs"), _SCRIPT]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        return self

    def __exit__(self, *exception):
        with self._process:
            self._process.kill()

    def run(self, folder, *arguments):
        """The run as a finished process, and each scenario's checks."""
        print(json.dumps([*arguments, "-o", str(folder)]), file=self._process.stdin, flush=True)
        done = subprocess.CompletedProcess(arguments, *json.loads(self._process.stdout.readline()))
        scenarios = read_checks(folder)
        assert scenarios, done.stdout + done.stderr
        return done, scenarios

    def check_client(self, folder, drive, scenario, revision, *options):
        """`drive(folder, url, revision, context)` is the client, and says whether it failed."""
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
            stand_in = f"{sys.executable} -S {_STAND_IN} {listener.getsockname()[1]}"
            options = ["--scenario", scenario, "--spec-version", revision, *options]
            suite = pool.submit(self.run, folder, "client", "--command", stand_in, *options)
            listener.settimeout(60)
            with listener.accept()[0] as connection, connection.makefile() as lines:
                has_failed = drive(folder / "gateway", revision=revision, **json.loads(lines.readline()))
                connection.sendall(b"1" if has_failed else b"0")
            done, scenarios = suite.result()
        assert (faults(scenarios), done.returncode) == ({}, 0), done.stderr[-2000:]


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
