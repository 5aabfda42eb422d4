import json

from hypothesis import given
from hypothesis import strategies as st

from tests.core.wire.values import JSON, TEXT
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import encode
from tidegate.core.wire.jsonrpc import RpcError

IDS = st.integers() | TEXT
OBJECTS = st.dictionaries(st.sampled_from(["name", "arguments", "x-new"]), JSON)
WELL_FORMED = (
    st.builds(jsonrpc.request, IDS, TEXT, OBJECTS)
    | st.builds(jsonrpc.notification, TEXT, OBJECTS | st.none())
    | st.builds(jsonrpc.response, IDS, OBJECTS)
    | st.builds(jsonrpc.error_response, IDS | st.none(), st.builds(RpcError, st.integers(), TEXT))
)
FIELDS = st.sampled_from(["jsonrpc", "id", "method", "params", "result", "error"])
ODD_VALUES = JSON | st.fixed_dictionaries({"_meta": JSON})


@given(WELL_FORMED)
def test_a_well_formed_message_passes_unchanged(message):
    parsed = jsonrpc.parse(encode(message))
    jsonrpc.check(parsed)
    assert parsed == message


@given(JSON | st.builds(lambda good, key, odd: good | {key: odd}, WELL_FORMED, FIELDS, ODD_VALUES))
def test_any_message_is_safe_to_use_or_gets_a_well_formed_error(message):
    try:
        jsonrpc.check(message)
    except RpcError as error:
        answer = json.loads(encode(jsonrpc.error_response(jsonrpc.id_of(message), error)))
        assert answer["error"]["code"] in (-32600, -32602)
        assert type(answer.get("id", 0)) in (int, str)
    else:
        if "method" in message:
            assert type(message["method"]) is str
            assert type(message.get("id", 0)) in (int, str)
            assert type((message.get("params") or {}).get("_meta") or {}) is dict
        else:
            assert "result" in message or "error" in message


@given(JSON | st.fixed_dictionaries({"code": JSON, "message": JSON, "x-new": JSON}))
def test_any_peers_error_is_made_well_formed_and_keeps_its_other_fields(body):
    relayed = RpcError.relayed(body).body
    assert (type(relayed["code"]), type(relayed["message"])) == (int, str)
    if isinstance(body, dict):
        assert all(relayed[key] == body[key] for key in body.keys() - {"code", "message"})
