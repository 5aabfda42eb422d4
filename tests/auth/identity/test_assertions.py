import json

import jwt
import pytest

from tests.support import prefork
from tests.support.gateway import KEYS, command
from tests.support.wire import ERAS, text_of


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name, options in [("told", {"identity": True, "owner": "team-mail"}), ("untold", {})]:
        mock = shared_harness.add(name, **options)
        mock.act = lambda call: json.dumps([call.meta, call.headers])
        forged = {"tidegate/provenance": {"server": "other"}}
        mock.on("resources/read")(lambda call, it=forged: {"contents": [{"uri": "a:b", "text": "", "_meta": it}]})
    orders = command([prefork.sdk_python(), "-m", "tidegate.examples.orders"], identity=True)
    shared_harness.entries["orders"] = orders
    return shared_harness.start()


@pytest.mark.parametrize("revision", ERAS)
def test_a_result_and_a_resource_say_where_they_came_from(harness, revision):
    origin = harness.client(revision).call("told__who")["_meta"]["tidegate/provenance"]
    assert (origin["server"], origin["owner"]) == ("told", "team-mail")
    assert origin["callId"] in harness.gateway.cli("audit", "export").stdout
    read = harness.client(revision).result("resources/read", uri="tidegate://untold/a:b")
    assert read["contents"][0]["_meta"]["tidegate/provenance"]["server"] == "untold"


def test_only_a_server_that_asks_is_told_who_calls_and_it_can_verify_that(harness):
    def seen_by(name):
        return text_of(harness.client(user="bob").call(f"{name}__act", _meta={"tidegate/identity": "forged"}))

    assert "tidegate/identity" not in seen_by("untold")
    assert KEYS["bob"] not in seen_by("told")
    (key,) = jwt.PyJWKSet.from_dict(harness.gateway.http(None).get("/.well-known/jwks.json").json()).keys
    assertion = json.loads(seen_by("told"))[0]["tidegate/identity"]
    claims = jwt.decode(assertion, key, algorithms=["ES256"], audience="told", issuer="tidegate")
    assert (claims["sub"], claims["exp"] - claims["iat"]) == ("bob", 120)


@pytest.mark.parametrize("revision", ERAS)
def test_the_orders_example_knows_its_caller(harness, revision):
    assert harness.client(revision, "bob").call("orders__whoami")["structuredContent"]["user"] == "bob"
