"""The gateway as a client: every required scenario that needs no OAuth."""

import sys

import pytest

from tests.conformance.suite import faults, run_suite
from tests.support.paths import ROOT

SCENARIOS = {
    "2025-11-25": ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"],
    "2026-07-28": [
        *("tools_call", "request-metadata", "sep-2322-client-request-state"),
        *("http-standard-headers", "http-custom-headers", "http-invalid-tool-headers"),
        "json-schema-ref-no-deref",
    ],
}


@pytest.mark.parametrize(
    ("revision", "name"),
    [(revision, name) for revision in SCENARIOS for name in SCENARIOS[revision]],
)
def test_the_scenario_passes(tmp_path, monkeypatch, revision, name):
    monkeypatch.chdir(ROOT)
    driver = f"{sys.executable} -m tests.conformance.driver"
    done, scenarios = run_suite(
        tmp_path, "client", "--command", driver, "--scenario", name, "--spec-version", revision
    )
    assert faults(scenarios) == {}
    assert done.returncode == 0, done.stderr[-2000:]
