"""The official Python SDK as the gateway's client."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.gateway import KEYS, PLAIN_HTTP
from tests.support.wire import MODERN


@asynccontextmanager
async def sdk_client(gateway, revision=MODERN, *, user="alice", path="/mcp", **options):
    headers = {"authorization": f"Bearer {KEYS.get(user, user)}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, **PLAIN_HTTP) as http:
        transport = streamable_http_client(gateway.url(path), http_client=http)
        mode = "auto" if revision == MODERN else "legacy"
        async with Client(transport, mode=mode, **options) as client:
            assert client.protocol_version == revision
            yield client
