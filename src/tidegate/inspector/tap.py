"""A connection whose every message is told to a witness."""

import asyncio
from collections.abc import Mapping
from typing import Any

from tidegate.inspector.witness import WireLog
from tidegate.upstream.connection import UpstreamConnection
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.transports.base import Transport
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import METHOD_NOT_FOUND, RequestId, RpcError


class LoggedConnection(UpstreamConnection):
    inner_transport: Transport
    """The transport under the tap."""

    def __init__(self, wire_log: WireLog) -> None:
        super().__init__(lambda *notification: None, _reject_server_request)
        self._wire_log = wire_log

    @property
    def transport(self) -> Any:
        return _LoggedTransport(self.inner_transport, self._wire_log)

    @transport.setter
    def transport(self, transport: Transport) -> None:
        self.inner_transport = transport

    def receive(self, message: Object, related_id: RequestId | None) -> None:
        self._wire_log.on_received(message)
        super().receive(message, related_id)

    def fail(self, request_id: RequestId | None, error: UpstreamError) -> None:
        if request_id is not None:
            self._wire_log.on_failure(error)
        super().fail(request_id, error)


class _LoggedTransport:
    def __init__(self, transport: Transport, wire_log: WireLog) -> None:
        self._transport = transport
        self._wire_log = wire_log

    async def send(self, message: Object, headers: Mapping[str, str] | None = None) -> None:
        self._wire_log.on_sent(message)
        await self._transport.send(message, headers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def _reject_server_request(*request: object) -> asyncio.Future[Object]:
    raise RpcError(METHOD_NOT_FOUND, "The inspector answers no questions.")
