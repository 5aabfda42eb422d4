"""The gateway as a server, in front of the SDK's own conformance server."""

import os
import subprocess
import sys

import pytest

from tests.conformance.suite import faults
from tests.support.gateway import Gateway
from tests.support.listeners import free_port, listening
from tests.support.peers import CONFORMANCE_SERVER


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    port = free_port()
    argv = [sys.executable, "-m", "mcp_everything_server", "--port", port]
    servers = {"everything": {"url": f"http://127.0.0.1:{port}/mcp", "prefix": "", "reads": []}}
    env = os.environ | {"PYTHONPATH": str(CONFORMANCE_SERVER)}
    with (
        listening(argv, port, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        Gateway(tmp_path_factory.mktemp("conformance"), servers, flags=["--no-auth"]) as gateway,
    ):
        yield gateway


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 37), ("2025-11-25", 30)])
def test_every_required_scenario_passes(gateway, suite, tmp_path, revision, count):
    done, scenarios = suite.run(tmp_path, "server", "--url", gateway.url(), "--requirements", revision)
    # The suite also runs extensions and drafts, and names them as not scored.
    unscored = done.stdout.partition("Not scored")[2]
    scored = {name: checks for name, checks in scenarios.items() if f"{name} (" not in unscored}
    assert faults(scored) == {}
    assert len(scored) == count
    assert done.returncode == 0
