import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.core.wire.values import SCALARS, TEXT
from tidegate.core.wire import routing
from tidegate.core.wire.jsonrpc import RpcError

MIRRORS = {"mcp-param-a": ("outer", "a")}
AWKWARD = st.lists(st.sampled_from(["=?base64?", "?=", "=", " ", "\t", "\r\n", "YQ=="])).map("".join)


@given(TEXT | AWKWARD)
def test_any_text_travels_as_a_safe_header_value_and_comes_back(text):
    value = routing.encode_value(text)
    assert re.fullmatch("([!-~]([ -~]*[!-~])?)?", value)
    assert routing.decode_value(value) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("us-west1", "us-west1"),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ],
)
def test_values_are_encoded_as_in_the_specification(text, value):
    assert routing.encode_value(text) == value


@pytest.mark.parametrize("value", ["é", "a\0", "=?base64?YQ?=", "=?base64?/w==?=", "=?base64?é?=", "=?base64?="])
def test_a_malformed_value_carries_nothing(value):
    assert routing.decode_value(value) is None


@given(SCALARS | AWKWARD)
def test_the_headers_that_we_write_pass_our_own_check(value):
    arguments = {"outer": {"a": value}}
    headers = routing.parameter_headers(MIRRORS, arguments)
    assert bool(headers) == (value is not None)
    routing.check_parameter_headers(headers, MIRRORS, arguments)


@given(st.tuples(TEXT, TEXT) | st.tuples(st.integers(), st.integers()))
def test_the_header_of_one_value_never_passes_for_another(pair):
    assume(pair[0] != pair[1])
    first, second = ({"outer": {"a": value}} for value in pair)
    with pytest.raises(RpcError):
        routing.check_parameter_headers(routing.parameter_headers(MIRRORS, first), MIRRORS, second)


def test_a_method_without_a_name_gets_no_name_header():
    assert routing.headers_for("tools/list", {"": "a", "name": "b"}) == {"mcp-method": "tools/list"}
