"""The gateway as an OAuth client of a server."""

from functools import partial

import pytest

from tests.conformance.oauth_driver import drive

SCENARIOS = {
    "2026-07-28": [
        *(f"metadata-{name}" for name in ("default", "var1", "var2", "var3", "issuer-mismatch")),
        *("basic-cimd", "pre-registration", "resource-mismatch", "authorization-server-migration"),
        *("scope-from-www-authenticate", "scope-from-scopes-supported", "scope-step-up"),
        *("scope-omitted-when-undefined", "scope-retry-limit"),
        *("offline-access-scope", "offline-access-not-supported"),
        *(f"token-endpoint-auth-{name}" for name in ("basic", "post", "none")),
        *(f"iss-{name}" for name in ("supported", "not-advertised", "supported-missing")),
        *(f"iss-{name}" for name in ("wrong-issuer", "unexpected", "normalized")),
    ],
    # Those that go differently with a session, and the extensions.
    "2025-11-25": [
        *("metadata-default", "scope-step-up", "scope-retry-limit"),
        *("client-credentials-jwt", "client-credentials-basic", "enterprise-managed-authorization"),
    ],
    "2025-03-26": ["2025-03-26-oauth-metadata-backcompat", "2025-03-26-oauth-endpoint-fallback"],
}


@pytest.mark.parametrize(
    ("revision", "name"),
    [(revision, name) for revision in SCENARIOS for name in SCENARIOS[revision]],
)
def test_the_scenario_passes(suite, tmp_path, revision, name):
    suite.check_client(tmp_path, partial(drive, name), f"auth/{name}", revision, "--force")
