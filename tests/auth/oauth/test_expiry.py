"""A stream ends with its token. Its session, and a call that is running, do not."""

import sqlite3
import threading
import time
from contextlib import closing

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.form_browser import FormBrowser
from tests.support.gateway import KEYS, eventually
from tests.support.harness import Harness
from tests.support.oauth import EVERYBODY, App, claims_of
from tests.support.providers import MockIssuer
from tests.support.wire import LEGACY, MODERN, text_of

LIFE = 5
CHANGED = "notifications/tools/list_changed"


@pytest.fixture(scope="module", params=[(), ("--workers", "2")], ids=["alone", "replicas"])
def harness(request, tmp_path_factory):
    with Harness(tmp_path_factory.mktemp("harness")) as harness:
        harness.issuer = harness.enter_context(MockIssuer())
        harness.add("s", revisions=[MODERN], effect="read")
        keys = [{"key": KEYS["alice"], "user": "alice"}]
        auth = {"issuers": [{"issuer": harness.issuer.url}], "keys": keys}
        yield harness.start(auth=auth, access=EVERYBODY, flags=request.param, clock=True)


def token_for(harness, seconds):
    return harness.issuer.sign(aud=harness.gateway.url(), exp=harness.gateway.clock.time() + seconds)


def listen(client):
    wanted = {"toolsListChanged": True}
    return client.stream(client.message("subscriptions/listen", notifications=wanted))


def add_a_tool(harness):
    harness["s"].tool(f"new{time.monotonic_ns()}")(lambda request: "")
    harness["s"].announce(CHANGED)


def test_a_stream_whose_token_has_expired_ends(harness):
    clock, may_answer = harness.gateway.clock, threading.Event()
    harness["s"].act = lambda request: may_answer.wait(30) and "done"
    lasting = harness.new_client(user=token_for(harness, 300))
    session = harness.new_client(LEGACY, user=token_for(harness, 300))
    stateless = harness.new_client(user=(short := token_for(harness, LIFE)))
    bearer = {"authorization": f"Bearer {short}"}
    with (
        session.stream(headers=bearer) as news,
        listen(stateless) as listened,
        stateless.stream(stateless.message("tools/call", name="s__act")) as call,
        listen(lasting) as same_persons,
        listen(harness.client()) as of_a_key,
    ):
        clock.advance(max(claims_of(short)["exp"] - 0.5 - clock.time(), 0))
        assert list(news) == []
        assert clock.time() >= claims_of(short)["exp"] - 0.1
        assert [one["method"] for one in listened] == ["notifications/subscriptions/acknowledged"]
        may_answer.set()
        assert text_of(list(call)[-1]["result"]) == "done"
        with session.stream() as renewed:
            add_a_tool(harness)
            for stream in (renewed, same_persons, of_a_key):
                assert any(one["method"] == CHANGED for one in stream)


class ShortToken(httpx2.Auth):
    """One of the gateway's own that expires soon, and is refreshed on a 401."""

    def __init__(self, gateway):
        self.app, self.streams = App(gateway), []
        tokens = self.app.tokens(FormBrowser().sign_in_by_link(gateway))
        # No token outlasts its grant.
        self._end_grant(gateway, gateway.clock.time() + LIFE + 1)
        self.tokens = self.app.refresh(tokens).json()
        self._end_grant(gateway, gateway.clock.time() + 3600)

    def _end_grant(self, gateway, moment):
        with closing(sqlite3.connect(gateway.data / "tidegate.db")) as database, database:
            database.execute("UPDATE oauth_grants SET expires_at = ?", [moment])

    def auth_flow(self, request):
        for _ in range(2):
            request.headers["authorization"] = f"Bearer {self.tokens['access_token']}"
            status = (yield request).status_code
            if request.method == "GET":
                self.streams.append((status, request.headers["mcp-session-id"]))
            if status != 401:
                return
            self.tokens = self.app.refresh(self.tokens).json()


@pytest.mark.anyio
async def test_the_sdk_opens_its_sessions_stream_again_with_a_refreshed_token(harness):
    auth, has_heard = ShortToken(harness.gateway), anyio.Event()

    async def hear(message):
        if getattr(message, "method", None) == CHANGED:
            has_heard.set()

    async with httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(harness.gateway.url(), http_client=http)
        async with Client(transport, mode="legacy", message_handler=hear):
            with anyio.fail_after(30):
                await anyio.to_thread.run_sync(eventually, lambda: auth.streams)
                harness.gateway.advance(LIFE + 1)
                while [status for status, _ in auth.streams][-2:] != [401, 200]:
                    await anyio.sleep(0.1)
                add_a_tool(harness)
                await has_heard.wait()
    assert len({session for _, session in auth.streams}) == 1
