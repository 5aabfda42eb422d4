"""The gateway's own tools pass the same guards as a server's."""

import json

import pytest

from tests.support.wire import MODERN, text_of, verdict_of

CALLS = {
    "search_tools": {"query": "who"},
    "tidegate__read_more": {"cursor": "0-0-0"},
    "tidegate__connect": {"server": "one"},
}


@pytest.fixture
def client(own_harness):
    own_harness.add("one")
    return own_harness.start(limits={"rate": "3/hour"}).new_client(MODERN, path="/search/mcp")


@pytest.mark.parametrize("name", CALLS)
def test_a_call_counts_against_the_users_rate(client, name):
    for _ in range(3):
        assert "limit" not in text_of(client.call(name, CALLS[name]))
    assert verdict_of(client.call(name, CALLS[name]))["reason"] == "rate_limited"


def test_a_batch_counts_as_its_calls_and_no_more(client):
    results = client.call("call_tools", {"calls": [{"name": "one__who"}] * 4})["structuredContent"]["results"]
    assert [result["isError"] for result in results] == [False, False, False, True]


def test_arguments_are_corrected_and_checked(client):
    assert verdict_of(client.call("search_tools", {"limit": 1}))["reason"] == "invalid_arguments"
    assert len(client.call("search_tools", {"query": "who", "limit": "1"})["structuredContent"]["tools"]) == 1
    assert not client.call("call_tools", {"calls": json.dumps([{"name": "one__who"}])}).get("isError")


def test_a_call_of_a_batch_that_is_over_the_limit_of_running_calls_is_told_to_retry(own_harness):
    own_harness.add("one")
    client = own_harness.start(limits={"max_in_flight": 1}).new_client(MODERN, path="/search/mcp")
    (result,) = client.call("call_tools", {"calls": [{"name": "one__who"}]})["structuredContent"]["results"]
    assert verdict_of(result)["reason"] == "too_many_calls"
