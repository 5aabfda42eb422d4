import itertools

import pytest

from tests.support.gateway import eventually
from tests.support.wire import MODERN


@pytest.fixture(scope="module")
def harness(shared_harness):
    """A resource's URI is its scope and its time to live, and its text counts the reads."""
    reads = itertools.count()

    def read(request):
        scope, ttl, *_ = request.params["uri"].split(":")
        contents = [{"uri": request.params["uri"], "text": str(next(reads))}]
        return {"contents": contents, "cacheScope": scope, "ttlMs": int(ttl)}

    for name, ttl in [("long", 3_600_000), ("short", 30_000), ("brief", 300)]:
        mock = shared_harness.add(name, "http", [MODERN])
        mock.on("resources/read")(read)
        mock.on("tools/list")(
            lambda _, mock=mock, ttl=ttl: {
                "tools": mock.lists["tools"],
                "ttlMs": ttl,
                "cacheScope": "public",
            }
        )
    shared_harness.add("legacy")
    return shared_harness.start(clock=True)


def read(harness, uri, user="alice"):
    result = harness.client(MODERN, user).result("resources/read", uri=f"tidegate://long/{uri}")
    assert result["contents"][0]["uri"] == f"tidegate://long/{uri}"
    return result["contents"][0]["text"]


def test_a_public_resource_is_read_once_for_everybody(harness):
    assert read(harness, "public:9000") == read(harness, "public:9000", "bob")


@pytest.mark.parametrize("scope", ["private", "unheard-of"])
def test_any_other_is_kept_for_one_key_alone(harness, scope):
    texts = [read(harness, f"{scope}:9000", user) for user in ("alice", "alice-other-app", "bob", "alice")]
    assert [texts.index(text) for text in texts] == [0, 1, 2, 0]


def test_it_is_read_again_when_its_time_is_up_or_it_has_none(harness):
    assert read(harness, "public:0") != read(harness, "public:0")
    before = read(harness, "public:100")
    harness.gateway.advance(0.15)
    assert read(harness, "public:100") != before


@pytest.mark.parametrize("news", ["updated", "list_changed"])
def test_a_change_notification_ends_its_time(harness, news):
    uri = f"public:300000:{news}"
    before = read(harness, uri)
    eventually(lambda: harness["long"].listens)
    harness["long"].announce(f"notifications/resources/{news}", **{"uri": uri} if news == "updated" else {})
    eventually(lambda: read(harness, uri) != before)


def test_a_client_is_told_the_least_time_left_up_to_a_minute_and_always_private(harness):
    def hints(path):
        result = harness.new_client(MODERN, path=path).result("tools/list")
        assert result["cacheScope"] == "private"
        return result["ttlMs"]

    assert hints("/servers/long/mcp") == 60_000
    assert 0 < hints("/servers/short/mcp") <= 30_000
    assert hints("/servers/legacy/mcp") == hints("/mcp") == 0


def test_a_list_is_fetched_when_its_time_is_up_and_not_before(harness):
    for name in ("long", "brief"):
        harness.tools(name)
        harness[name].tool("unannounced")(lambda request: "")
    harness.gateway.advance(0.35)
    assert "unannounced" in harness.tools("brief")
    assert "unannounced" not in harness.tools("long")
