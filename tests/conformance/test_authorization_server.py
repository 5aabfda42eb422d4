"""The gateway as an authorization server."""

import subprocess

from tests.conformance.suite import faults, read_checks, suite_command
from tests.support.form_browser import FormBrowser
from tests.support.listeners import free_port
from tests.support.oauth import App


def test_both_scenarios_pass(serve, mock, tmp_path):
    gateway = serve({"s": mock().entry})
    app = App(gateway, redirect_uris=["http://127.0.0.1/callback"])
    options = ["--url", gateway.url(""), "--client-id", app.id, "--port", str(free_port())]
    command = suite_command(tmp_path / "results", "authorization", *options, "--resource", gateway.url())
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as suite:
        url = next(line for line in suite.stdout if "/oauth/authorize?" in line)
        FormBrowser("owner").sign_in_by_link(gateway).visit(url.strip())
        suite.communicate(timeout=60)
    scenarios = read_checks(tmp_path / "results")
    assert (faults(scenarios), len(scenarios), suite.returncode) == ({}, 2, 0)
    assert {check["status"] for checks in scenarios.values() for check in checks} == {"SUCCESS"}
