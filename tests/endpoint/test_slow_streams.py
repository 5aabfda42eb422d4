"""A stream of news never skips some and goes on."""

from tests.support.wire import LEGACY

FLOOD = 500


def test_a_stream_whose_client_falls_far_behind_ends(own_harness):
    mock = own_harness.add("s", "stdio")
    client = own_harness.start().client(LEGACY)
    client.call("s__who")
    with client.stream() as news:
        for number in range(FLOOD):
            mock.announce("notifications/message", level="error", data=[number, "log " * 10_000])
        client.call("s__who")  # Its answer comes after them all.
        numbers = [one["params"]["data"][0] for one in news if "data" in one.get("params", ())]
    assert 0 < len(numbers) < FLOOD and numbers == list(range(len(numbers)))
