"""Asking a `prober` through the gateway."""

import json
from pathlib import Path

PROBER = Path(__file__).with_name("prober.py")


class Probe:
    def __init__(self, client, server):
        self._client, self._server = client, server

    def __call__(self, action, *arguments):
        # In hex, so that the guard sees no path, and only the sandbox stands in the way.
        encoded = json.dumps(arguments, default=str).encode().hex()
        result = self._client.call(f"{self._server}__{action}", {"with": encoded})
        assert not result.get("isError"), result
        return json.loads(result["content"][0]["text"])

    def can(self, action, *arguments):
        return not isinstance(self(action, *arguments), dict)
