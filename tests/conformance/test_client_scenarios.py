"""The gateway as a client: every required scenario that needs no OAuth."""

import pytest

from tests.conformance.driver import drive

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
def test_the_scenario_passes(suite, tmp_path, revision, name):
    suite.check_client(tmp_path, drive, name, revision)
