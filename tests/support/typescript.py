"""The official TypeScript SDKs as the gateway's client."""

import json
import subprocess

from tests.support.gateway import KEYS
from tests.support.peers import NODE, PEERS

SDKS = ("v1", "v2", "v2-modern")


def drive(gateway, sdk, steps, *, path="/mcp", **options):
    """What each step gave. A step is a method of the SDK's client, and its params."""
    plan = {"sdk": sdk, "url": gateway.url(path), "key": KEYS["alice"], "steps": steps} | options
    done = subprocess.run([NODE, PEERS / "drive.mjs"], input=json.dumps(plan), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert [outcome["thrown"][:2000] for outcome in outcomes if "thrown" in outcome] == []
    return outcomes
