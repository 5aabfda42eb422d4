"""Logs and resource updates, for those who asked and nobody else."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.support.gateway import eventually
from tests.support.harness import LINKS, hang_up
from tests.support.wire import ERAS, LEGACY, MODERN

LEVEL = "io.modelcontextprotocol/logLevel"
UPDATED = "notifications/resources/updated"
each_link = pytest.mark.parametrize("name", LINKS)


def chatter(request):
    for level in ("debug", "error", "loud"):
        request.notify("notifications/message", level=level, data=level)
    return "done"


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name, way in [*LINKS.items(), ("restarting", ("stdio",)), ("deaf", ("http",))]:
        mock = shared_harness.add(name, *way, isolation="shared" if name in LINKS else "client")
        mock.act, mock.capabilities["logging"] = chatter, {}
        for method in ("logging/setLevel", "resources/subscribe", "resources/unsubscribe"):
            if name != "deaf":
                mock.on(method)(lambda request: {})
    return shared_harness.start()


def logged(client, name, **params):
    client.call(f"{name}__act", **params)
    return [message["params"]["data"] for message in client.heard]


@each_link
def test_each_session_and_request_gets_its_own_level(harness, name):
    loud, quiet, stateless = harness.new_client(LEGACY), harness.new_client(LEGACY), harness.new_client(MODERN)
    loud.result("logging/setLevel", level="debug")
    quiet.result("logging/setLevel", level="error")
    assert logged(quiet, name) == ["error"]
    assert logged(loud, name) == ["debug", "error"]
    if "modern" in name:
        assert harness.acts(name)[-1].meta[LEVEL] == "debug"
    assert logged(quiet, name) == ["error"]
    assert logged(stateless, name) == []
    assert logged(stateless, name, _meta={LEVEL: "warning"}) == ["error"]
    levels = [request.params["level"] for request in harness[name].received("logging/setLevel")]
    assert levels == ([] if "modern" in name else ["error", "debug"])


def test_an_unknown_level_is_refused(harness):
    assert harness.client(LEGACY).error("logging/setLevel", level="loud")["code"] == -32602
    assert harness.client().error("tools/list", _meta={LEVEL: 5})["code"] == -32602


def test_a_log_between_calls_goes_to_the_session_of_the_processs_owner(harness):
    client = harness.new_client(LEGACY)
    client.call("restarting__who")
    with client.stream() as news:
        harness["restarting"].announce("notifications/message", level="info", data="idle")
        assert next(news)["params"] == {"level": "info", "data": "idle"}


@contextmanager
def subscribed(harness, revision, uri, user="alice"):
    """The URIs of the updates that come."""
    client = harness.new_client(revision, user=user)
    listen = client.message("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
    with client.stream(listen if revision == MODERN else None) as news:
        if revision == MODERN:
            assert next(news)["params"]["notifications"] == {"resourceSubscriptions": [uri]}
        else:
            client.result("resources/subscribe", uri=uri)
        yield (message["params"]["uri"] for message in news if message["method"] == UPDATED)
    if revision != MODERN:
        client.result("resources/unsubscribe", uri=uri)


def held_by(mock):
    if mock.listens:
        live = (one for one in mock.listens if not one.cancelled.is_set())
        return [uri for one in live for uri in one.params["notifications"].get("resourceSubscriptions", ())]
    held = [request.params["uri"] for request in mock.received("resources/subscribe")]
    for request in mock.received("resources/unsubscribe"):
        held.remove(request.params["uri"])
    return held


@each_link
def test_the_server_is_asked_once_and_until_the_last_subscriber_has_gone(harness, name):
    mock, public = harness[name], f"tidegate://{name}/dir://a"
    eventually(lambda: mock.listens or mock.peers[-1].channel)
    with subscribed(harness, MODERN, public) as first:
        with subscribed(harness, LEGACY, public, "bob") as second:
            eventually(lambda: held_by(mock) == ["dir://a"])
            for uri in ("dir://other", "dir://ab", "dir://a/part"):
                mock.announce(UPDATED, uri=uri)
            assert next(first) == next(second) == f"{public}/part"
        mock.announce(UPDATED, uri="dir://a")
        assert next(first) == public
        assert held_by(mock) == ["dir://a"]
    eventually(lambda: held_by(mock) == [])


@pytest.mark.parametrize("revision", ERAS)
def test_a_subscription_outlasts_a_restart_of_its_server(harness, revision):
    mock, public = harness["restarting"], "tidegate://restarting/a:b"
    with subscribed(harness, revision, public) as updates:
        harness.act("restarting", hang_up)
        assert next(updates) == public
        eventually(lambda: mock.received("resources/subscribe")[-1].peer is mock.peers[-1])


def test_a_server_without_subscriptions_is_left_out_of_the_acknowledgement(harness):
    uris = ["tidegate://deaf/a:b", "tidegate://http-legacy/a:b", "nobody://has"]
    client = harness.new_client(MODERN)
    listen = client.message("subscriptions/listen", notifications={"resourceSubscriptions": uris})
    with client.stream(listen) as news:
        assert next(news)["params"]["notifications"] == {"resourceSubscriptions": [uris[1]]}
    error = harness.client(LEGACY).error("resources/subscribe", uri=uris[0])
    assert "cannot be subscribed" in error["message"]


def test_ending_a_session_ends_its_subscriptions(harness):
    client = harness.new_client(LEGACY)
    client.result("resources/subscribe", uri="tidegate://sse/left://behind")
    client.http.delete("/mcp", headers=client.headers())
    eventually(lambda: "left://behind" not in held_by(harness["sse"]))


def test_subscriptions_are_bounded_for_each_principal(harness):
    client = harness.new_client(MODERN, user="alice-other-app")
    uris = [f"tidegate://http-modern/n:{n}" for n in range(1001)]
    too_many = client.error("subscriptions/listen", notifications={"resourceSubscriptions": uris})
    assert "at most 1,000" in too_many["message"]
    with ExitStack() as streams:
        honoured = []
        for _ in range(11):
            listen = client.message("subscriptions/listen", notifications={"resourceSubscriptions": uris[1:]})
            news = streams.enter_context(client.stream(listen))
            streams.callback(news.close)
            honoured.append(len(next(news)["params"]["notifications"]["resourceSubscriptions"]))
    assert honoured == [1000] * 10 + [0]
