import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.wire.values import JSON
from tidegate.core.wire.codec import MalformedJson, TooDeep, decode, encode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH

DIGITS = st.integers(0, 10**30).map(str)
NUMBERS = st.tuples(
    st.sampled_from(["", "-"]),
    DIGITS,
    st.just("") | DIGITS.map(".{}".format) | DIGITS.map(".000{}".format),
    st.just("") | st.builds("{}{}".format, st.sampled_from("eE"), st.integers(-500, 500)),
).map("".join)


@given(JSON)
def test_any_value_is_read_and_written_as_the_standard_library_would(value):
    assert repr(decode(json.dumps(value).encode(), 50)) == repr(value)
    written = encode(value)
    assert json.loads(written.decode()) == value
    assert b"\n" not in written


@given(NUMBERS, st.sampled_from(['""', '"\\ud83d"']))
def test_any_number_keeps_its_exact_value(number, neighbour):
    written = encode(decode(f"[{number},{neighbour}]".encode(), 50))
    assert json.loads(written, parse_float=Decimal)[0] == Decimal(number)


@given(JSON, st.integers(0, 100), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_json_is_refused_or_read_as_the_standard_library_would(value, at, added, removed):
    data = json.dumps(value).encode()
    at %= len(data)
    data = data[:at] + added + data[at + removed :]
    try:
        expected = json.loads(data.decode(), parse_constant=int)
    except ValueError:
        with pytest.raises(MalformedJson):
            decode(data, 50)
    else:
        assert json.loads(encode(decode(data, 50))) == expected


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(1, 12))
def test_the_limit_on_nesting_is_exact_and_ignores_brackets_in_text(levels, limit):
    value = "[{" * 20
    for is_list in levels:
        value = [0, value] if is_list else {"a": value}
    if len(levels) <= limit:
        assert decode(encode(value), limit) == value
    else:
        with pytest.raises(TooDeep):
            decode(encode(value), limit)


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_half_a_pair_survives_at_the_greatest_depth(opening, closing):
    data = opening * MAX_REPLY_DEPTH + b'"\\ud83d"' + closing * MAX_REPLY_DEPTH
    assert encode(decode(data, MAX_REPLY_DEPTH)) == data


@pytest.mark.parametrize("data", [b"9" * 5000, b"1e" + b"9" * 30], ids=["digits", "exponent"])
def test_an_absurd_number_is_refused_in_words(data):
    with pytest.raises(MalformedJson, match="out of range"):
        decode(data, 50)
