"""stdio on one side and a running gateway on the other, for hosts that only launch commands.

It guards nothing and renames nothing. It only does for the host what an HTTP client would.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from tidegate.catalog.mirrors import InvalidMirror, mirrors_of
from tidegate.config.model import Remote
from tidegate.core.background import Background
from tidegate.endpoint.modern import has_envelope
from tidegate.endpoint.pipes import Pipes
from tidegate.endpoint.stdio import FINISH_WITHIN
from tidegate.upstream.errors import Refused, Stale, UpstreamError
from tidegate.upstream.transports.streamable import StreamableTransport
from tidegate.wire import jsonrpc, routing
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RequestId, RpcError
from tidegate.wire.revisions import MODERN, PROTOCOL_VERSION

log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, gateway: Remote, pipes: Pipes, limit: int) -> None:
        self._pipes = pipes
        self._stateless = StreamableTransport(gateway, limit, self)
        self._stateless.agree(MODERN)
        self._session = StreamableTransport(gateway, limit, self)
        self._initialize: Object | None = None
        self._opening = asyncio.Lock()
        self._sessions_opened = 0
        self._answers: dict[RequestId | None, asyncio.Future[Object]] = {}
        self._mirrors: dict[str, routing.Mirrors] = {}
        self._listens: set[RequestId] = set()
        self._background = Background()

    async def serve(self) -> None:
        try:
            async for message in self._pipes.messages():
                self._background.spawn(self._take(message))
                await asyncio.sleep(0)
            for request_id in self._listens & self._answers.keys():
                self._answers[request_id].cancel()
            await self._background.finish(FINISH_WITHIN)
        finally:
            await self._background.cancel()
            await self._stateless.close()
            await self._session.close()

    # The transports call the next three.

    def receive(self, message: Object, during: RequestId | None) -> None:
        if "method" in message:
            self._pipes.notify(message)
        elif (answer := self._answers.get(jsonrpc.id_of(message))) and not answer.done():
            answer.set_result(message)

    def fail(self, request_id: RequestId | None, error: UpstreamError) -> None:
        if (answer := self._answers.get(request_id)) and not answer.done():
            answer.set_exception(error)

    def end(self, error: UpstreamError) -> None:
        self._background.spawn(self._reopen_quietly(self._sessions_opened))

    async def _take(self, message: Any) -> None:
        if type(message) is list and message:
            answers = await asyncio.gather(*map(self._answer, message))
            answer: Any = [one for one in answers if one]
        else:
            answer = await self._answer(message)
        if answer:
            self._pipes.write(answer)

    async def _answer(self, message: Any) -> Object | None:
        try:
            jsonrpc.check(message)
            if "method" in message and "id" in message:
                return await self._request(message)
            await self._tell(message)
        except RpcError as error:
            return jsonrpc.error_response(jsonrpc.id_of(message), error)
        except UpstreamError as error:
            log.warning(problem := _explain(error))
            if "method" in message and "id" in message:
                return jsonrpc.error_response(
                    message["id"], RpcError(jsonrpc.INTERNAL_ERROR, problem)
                )
        return None

    async def _request(self, message: Object) -> Object:
        if has_envelope(message):
            return await self._stateless_request(message)
        if message["method"] == "initialize":
            self._initialize = message
            async with self._opening:
                return await self._open(message)
        async with self._opening:
            opened = self._sessions_opened
        try:
            return await self._exchange(self._session, message)
        except Stale:
            # The gateway has restarted, and a host on stdio has no way to hear of that.
            await self._reopen(opened)
            return await self._exchange(self._session, message)

    async def _stateless_request(self, message: Object) -> Object:
        method, params = message["method"], message["params"]
        version, name = params["_meta"][PROTOCOL_VERSION], params.get("name")
        headers = {"mcp-protocol-version": routing.encode_value(str(version))}
        if method == "subscriptions/listen":
            self._listens.add(message["id"])
        if method != "tools/call" or not isinstance(name, str):
            return await self._exchange(self._stateless, message, headers)
        for may_retry in (True, False):
            mirrored = routing.parameter_headers(
                self._mirrors.get(name, {}), params.get("arguments")
            )
            answer = await self._exchange(self._stateless, message, headers | mirrored)
            if not may_retry or answer.get("error", {}).get("code") != jsonrpc.HEADER_MISMATCH:
                break
            await self._learn_mirrors(message, headers)
        return answer

    async def _learn_mirrors(self, call: Object, headers: dict[str, str]) -> None:
        listing = jsonrpc.request(call["id"], "tools/list", {"_meta": call["params"]["_meta"]})
        listed = await self._exchange(self._stateless, listing, headers)
        for tool in listed.get("result", {}).get("tools", ()):
            with suppress(InvalidMirror):
                self._mirrors[tool["name"]] = mirrors_of(tool["inputSchema"])

    async def _tell(self, message: Object) -> None:
        method = message.get("method")
        if method == "notifications/cancelled":
            request_id = (message.get("params") or {}).get("requestId")
            if jsonrpc.is_id(request_id) and request_id in self._answers:
                self._answers[request_id].cancel()
        if self._initialize and method != "notifications/initialized":
            await self._session.send(message)

    async def _open(self, initialize: Object) -> Object:
        self._session.agree(None)
        answer = await self._exchange(self._session, initialize)
        if "result" in answer:
            self._sessions_opened += 1
            self._session.agree(answer["result"].get("protocolVersion"))
            await self._session.send(jsonrpc.notification("notifications/initialized"))
            self._session.listen()
        return answer

    async def _reopen(self, opened: int) -> None:
        async with self._opening:
            if self._initialize and opened == self._sessions_opened:
                await self._open(self._initialize | {"id": f"tidegate-bridge-{opened}"})

    async def _reopen_quietly(self, opened: int) -> None:
        with suppress(UpstreamError):
            await self._reopen(opened)

    async def _exchange(
        self, transport: StreamableTransport, message: Object, headers: dict[str, str] | None = None
    ) -> Object:
        request_id = message["id"]
        answer: asyncio.Future[Object] = asyncio.get_running_loop().create_future()
        self._answers[request_id] = answer
        try:
            await transport.send(message, headers)
            return await answer
        finally:
            self._answers.pop(request_id, None)
            self._listens.discard(request_id)
            transport.release(request_id, answered=answer.done() and not answer.cancelled())


def _explain(error: UpstreamError) -> str:
    if isinstance(error, Refused) and error.status == 401:
        return "The gateway wants a valid key. Give it in TIDEGATE_KEY, or with --key."
    return f"The gateway {error}."
