import json
import sys

import jwt
import pytest

from tests.support.gateway import KEYS, command
from tests.support.wire import ERAS, text_of


@pytest.fixture(scope="module")
def rig(shared_rig):
    for name, options in [("told", {"identity": True, "owner": "team-mail"}), ("untold", {})]:
        mock = shared_rig.add(name, **options)
        mock.act = lambda call: json.dumps([call.meta, call.headers])
        forged = {"tidegate/provenance": {"server": "other"}}
        mock.on("resources/read")(lambda call, it=forged: {"contents": [{"uri": "a:b", "text": "", "_meta": it}]})
    orders = command([sys.executable, "-m", "tidegate.examples.orders"], identity=True)
    shared_rig.entries["orders"] = orders
    return shared_rig.start()


@pytest.mark.parametrize("revision", ERAS)
def test_a_result_and_a_resource_say_where_they_came_from(rig, revision):
    origin = rig.client(revision).call("told__who")["_meta"]["tidegate/provenance"]
    assert (origin["server"], origin["owner"]) == ("told", "team-mail")
    assert origin["callId"] in rig.gateway.cli("audit", "export").stdout
    read = rig.client(revision).result("resources/read", uri="tidegate://untold/a:b")
    assert read["contents"][0]["_meta"]["tidegate/provenance"]["server"] == "untold"


def test_only_a_server_that_asks_is_told_who_calls_and_it_can_verify_that(rig):
    def seen_by(name):
        return text_of(rig.client(user="bob").call(f"{name}__act", _meta={"tidegate/identity": "forged"}))

    assert "tidegate/identity" not in seen_by("untold")
    assert KEYS["bob"] not in seen_by("told")
    (key,) = jwt.PyJWKSet.from_dict(rig.gateway.http(None).get("/.well-known/jwks.json").json()).keys
    assertion = json.loads(seen_by("told"))[0]["tidegate/identity"]
    claims = jwt.decode(assertion, key, algorithms=["ES256"], audience="told", issuer="tidegate")
    assert (claims["sub"], claims["exp"] - claims["iat"]) == ("bob", 120)


@pytest.mark.parametrize("revision", ERAS)
def test_the_orders_example_knows_its_caller(rig, revision):
    assert rig.client(revision, "bob").call("orders__whoami")["structuredContent"]["user"] == "bob"
