"""Two gateways with data folders of their own, on one database and in front of one set of servers."""

from collections import Counter
from contextlib import contextmanager

from tests.support.gateway import Gateway, eventually
from tests.support.guarded_gateway import GuardedGateway, key_of
from tests.support.postgres import fresh_database
from tests.support.relay import Relay
from tests.support.wire import WireClient


@contextmanager
def replicas(harness, folder, **settings):
    """An office with `gateway` and `second`, which reaches the `database` through a `relay`."""
    guarded, database = GuardedGateway(harness, users=40), fresh_database()
    guarded.start(database=database.url, **settings)
    with Relay(database.server.port) as relay:
        settings = guarded.gateway.settings | {"database": database.url_at(relay.port)}
        with Gateway(folder, guarded.gateway.servers, **settings) as second:
            guarded.database, guarded.relay, guarded.second = database, relay, second
            yield guarded


def twin_of(guarded, agent):
    """The same principal, at the second gateway."""
    return guarded.harness.enter_context(WireClient(guarded.second, user=key_of(agent.user, "editor")))


def await_readiness(gateway, status):
    with gateway.http(None) as http:
        eventually(lambda: http.get("/readyz").status_code == status, within=30)


def check_the_audit(guarded):
    """No call that has something to say ran twice or unrecorded, and no record is there twice."""
    records = [one for one in guarded.gateway.audit() if one["call_id"]]
    intents = [one["detail"].get("arguments", {}) for one in records if one["event"] == "call"]
    recorded = Counter(one["say"] for one in intents if "say" in one)
    ran = Counter(one.arguments["say"] for one in guarded.server.received() if "say" in one.arguments)
    assert set(ran.values()) <= {1} and ran <= recorded
    assert set(Counter((one["call_id"], one["event"]) for one in records).values()) == {1}
    assert "The audit verifies" in guarded.run("audit", "verify")
    return records
