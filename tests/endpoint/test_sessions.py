from types import SimpleNamespace

import pytest

from tests.endpoint.echo_server import Wait, add_a_tool, raw_connection, raw_post, read_until, refusal_of
from tests.support.gateway import KEYS
from tests.support.wire import LEGACY, REVISIONS, WireClient, text_of
from tidegate.core.principal import LOCAL, Principal
from tidegate.endpoint.requests import caller_for
from tidegate.endpoint.session.session import MAX_SESSIONS_PER_PRINCIPAL, Session, SessionStore

WITH_BATCHES = "2025-03-26"


def ping(client, **headers):
    return client.post(client.message("ping"), headers)


@pytest.mark.parametrize("revision", REVISIONS[1:])
def test_a_session_lasts_from_initialize_to_delete(gateway, revision):
    with WireClient(gateway, revision) as client:
        assert client.greeting["protocolVersion"] == revision
        assert client.call("shop__echo")["content"] == [{"type": "text", "text": "{}"}]
        assert ping(client, **{"mcp-protocol-version": None}).json()["result"] == {}
        assert client.http.delete("/mcp", headers=client.headers()).status_code == 200
        assert ping(client).status_code == 404
        assert client.http.delete("/mcp", headers=client.headers()).status_code == 404


def test_an_unknown_revision_is_offered_the_newest_with_sessions(legacy):
    assert legacy.result("initialize", protocolVersion="1999")["protocolVersion"] == LEGACY


def test_initialize_without_a_revision_opens_no_session(legacy):
    response = legacy.post(legacy.message("initialize"))
    assert refusal_of(response) == (400, -32602)
    assert "mcp-session-id" not in response.headers


def test_a_forgotten_session_gets_404_and_may_initialize_with_its_old_id(legacy):
    legacy.session = "from-before-a-restart"
    assert ping(legacy).status_code == 404
    legacy.initialize()
    assert legacy.session != "from-before-a-restart"
    assert ping(legacy).status_code == 200


def test_a_request_without_a_session_is_told_to_initialize(legacy):
    response = ping(legacy, **{"mcp-session-id": None})
    assert response.status_code == 400
    assert "initialize" in response.json()["error"]["message"]


@pytest.mark.parametrize(("header", "code"), [("mcp-protocol-version", -32022), ("mcp-method", -32020)])
def test_a_false_header_is_refused_in_a_session_too(legacy, header, code):
    assert refusal_of(ping(legacy, **{header: "other"})) == (400, code)


def test_an_unknown_method_is_never_404_which_would_mean_a_lost_session(legacy):
    assert refusal_of(legacy.post(legacy.message("no/such"))) == (200, -32601)


def test_a_missing_resource_has_the_legacy_code(legacy):
    assert legacy.error("resources/read", uri="absent://here")["code"] == -32002


def test_a_stray_response_is_accepted(legacy):
    assert legacy.post({"jsonrpc": "2.0", "id": 1, "result": {}}).status_code == 202


@pytest.mark.parametrize("other", [{"user": "bob"}, {"user": "alice-other-app"}, {"path": "/servers/shop/mcp"}])
def test_someone_elses_session_is_not_found(gateway, legacy, other):
    with WireClient(gateway, LEGACY, **other) as stranger:
        stranger.session = legacy.session
        assert ping(stranger).status_code == 404
        for verb in ("GET", "DELETE"):
            response = stranger.http.request(verb, stranger.path, headers=stranger.headers())
            assert response.status_code == 404
    assert ping(legacy).status_code == 200


def test_only_its_own_session_cancels_a_call_and_only_by_its_exact_id(gateway, legacy, echo_server):
    wait = Wait(echo_server)
    with legacy.stream(wait.message(legacy) | {"id": 1}) as messages:
        next(messages)
        with WireClient(gateway, LEGACY) as other:
            other.notify("notifications/cancelled", requestId=1)
        for near_miss in ("1", True, None, [1]):
            legacy.notify("notifications/cancelled", requestId=near_miss)
        assert not wait.is_cancelled(within=0.2)
        legacy.notify("notifications/cancelled", requestId=1)
        assert list(messages) == []
    assert wait.is_cancelled()


def test_delete_ends_the_stream_and_fails_the_running_calls(legacy, echo_server):
    wait = Wait(echo_server)
    with legacy.stream() as news, legacy.stream(wait.message(legacy)) as messages:
        next(messages)
        legacy.http.delete("/mcp", headers=legacy.headers())
        assert "session" in next(messages)["error"]["message"]
        assert all("method" in message for message in news)
    assert wait.is_cancelled()


def test_news_goes_to_the_newest_stream_alone(legacy, echo_server):
    legacy.call("shop__echo")
    with legacy.stream() as older, legacy.stream() as newer:
        list(older)
        add_a_tool(echo_server)
        assert next(newer)["method"] == "notifications/tools/list_changed"


def test_a_stream_is_refused_to_a_client_that_takes_none(legacy):
    headers = legacy.headers() | {"accept": "application/json"}
    assert legacy.http.get("/mcp", headers=headers).status_code == 406


@pytest.mark.parametrize("revision", [WITH_BATCHES, "2024-11-05"])
def test_each_member_of_a_batch_gets_its_own_answer(gateway, revision):
    with WireClient(gateway, revision) as client:
        batch = [
            client.message("tools/call", name="shop__echo"),
            {"jsonrpc": "2.0", "method": "notifications/anything"},
            client.message("no/such"),
            client.message("initialize", protocolVersion=revision),
            7,
        ]
        called, *failed = client.post(batch).json()
        assert (called["id"], text_of(called["result"])) == (batch[0]["id"], "{}")
        assert [one["error"]["code"] for one in failed] == [-32601, -32600, -32600]
        assert client.post(batch[1:2]).status_code == 202


def test_cancelling_one_member_of_a_batch_spares_the_others(gateway, echo_server):
    with WireClient(gateway, WITH_BATCHES) as client:
        slow, quick = Wait(echo_server, with_progress=False).message(client), client.message("ping")
        cancel = {"method": "notifications/cancelled", "params": {"requestId": slow["id"]}}
        answers = client.post([slow, quick, {"jsonrpc": "2.0"} | cancel]).json()
    assert [answer["id"] for answer in answers] == [quick["id"]]


@pytest.mark.parametrize(
    ("revision", "size"),
    [(WITH_BATCHES, 0), (WITH_BATCHES, 1001), *((revision, 1) for revision in REVISIONS[:3])],
)
def test_a_batch_is_refused_if_empty_huge_or_in_a_revision_without_them(gateway, revision, size):
    with WireClient(gateway, revision) as client:
        client.session = client.session or "old"
        assert refusal_of(client.post([client.message("ping")] * size)) == (400, -32600)


def test_abandoned_sessions_make_way_but_busy_ones_and_other_peoples_stay(gateway, legacy, echo_server):
    with (
        WireClient(gateway, LEGACY, user="bob") as idle,
        WireClient(gateway, LEGACY, user="bob") as busy,
        busy.stream(),
        raw_connection(gateway) as connection,
    ):
        upstream_sessions = len(echo_server.peers)
        initialize = idle.message("initialize", protocolVersion=LEGACY)
        request = b"".join(raw_post(idle, initialize, key=KEYS["bob"]))
        for _ in range(MAX_SESSIONS_PER_PRINCIPAL):
            connection.sendall(request)
            read_until(connection, b"serverInfo")
        assert [ping(one).status_code for one in (idle, busy, legacy)] == [404, 200, 200]
        assert len(echo_server.peers) == upstream_sessions


@pytest.mark.anyio
async def test_a_session_expires_a_day_after_its_last_use(clock):
    async def pass_hours(hours):
        await clock.advance_async(hours * 3600)
        table.expire()

    table, other = SessionStore(state=None), Principal("bob", "app")
    initialize = {"params": {"protocolVersion": LEGACY}}
    front = SimpleNamespace(pipeline=SimpleNamespace(replica_id=""))
    used, unused, others = (table.add(Session(front, caller_for(owner), initialize)) for owner in (LOCAL, LOCAL, other))
    await pass_hours(23)
    assert table.find(caller_for(LOCAL), used)
    await pass_hours(2)
    assert table.find(caller_for(LOCAL), used)
    assert not table.find(caller_for(LOCAL), unused)
    assert not table.find(caller_for(other), others)
