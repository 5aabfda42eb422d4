"""Towards clients of the stateless revision, whose every request stands alone."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from tidegate.catalog.kinds import Kind
from tidegate.core.call import Call, Caller
from tidegate.core.principal import Principal
from tidegate.endpoint.intake import plain_params, traits_of
from tidegate.pipeline import Pipeline
from tidegate.upstream.watchers import Watcher
from tidegate.wire import jsonrpc, revisions, routing
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, RequestId, RpcError
from tidegate.wire.revisions import MODERN, Era

MAX_LISTENERS = 20_000

_CACHEABLE = frozenset({"server/discover", "resources/read", *(kind.method for kind in Kind)})
_FILTERS = {f"{kind.capability}ListChanged": kind.changed for kind in Kind}
_SIGNATURE = {revisions.SERVER_INFO: revisions.GATEWAY_INFO}


def has_envelope(message: Object) -> bool:
    params = message.get("params") or {}
    return revisions.PROTOCOL_VERSION in (params.get("_meta") or ())


def envelope_of(message: Object) -> tuple[str, Object]:
    """The revision that a request speaks, and its sender's capabilities."""
    meta = (message.get("params") or {}).get("_meta") or {}
    version = meta.get(revisions.PROTOCOL_VERSION)
    capabilities = meta.get(revisions.CLIENT_CAPABILITIES)
    if type(version) is not str or type(capabilities) is not dict:
        raise no_envelope()
    return version, capabilities


def read_call(
    message: Object,
    principal: Principal,
    server: str | None,
    notify: Callable[[Object], None],
    headers: Mapping[str, str] | None = None,
) -> Call:
    """Check a request's envelope, and its HTTP headers if it came with any."""
    method, params = message["method"], message.get("params") or {}
    version, capabilities = envelope_of(message)
    if headers is not None and (sent := headers.get("mcp-protocol-version")) != version:
        raise routing.mismatch("MCP-Protocol-Version", sent)
    if version != MODERN:
        raise unsupported(version)
    if headers is not None:
        routing.check_headers(headers, method, params, required=True)
        prefix = routing.PARAMETER_PREFIX
        headers = {name: value for name, value in headers.items() if name.startswith(prefix)}
    caller = Caller(principal, traits_of(Era.MODERN, capabilities), server)
    return Call(caller, method, plain_params(message), notify, headers)


def no_envelope() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        f"params._meta needs {revisions.PROTOCOL_VERSION} and {revisions.CLIENT_CAPABILITIES}. "
        "In a revision before 2026-07-28, begin with initialize.",
    )


def unsupported(version: str) -> RpcError:
    # A legacy revision is served after `initialize`. Naming it here would invite the same request.
    supported = [MODERN] if version in revisions.LEGACY else list(revisions.SUPPORTED)
    data = {"supported": supported, "requested": version}
    return RpcError(jsonrpc.UNSUPPORTED_VERSION, "Unsupported protocol version", data)


class Modern:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._stopping = asyncio.Event()

    def end_streams(self) -> None:
        self._stopping.set()

    async def answer(self, call: Call, request_id: RequestId) -> Object:
        try:
            if call.method == "server/discover":
                result = await self._discover(call.caller)
            elif call.method == "subscriptions/listen":
                result = await self._listen(call, request_id)
            else:
                result = await self._pipeline.handle(call)
        except RpcError as error:
            raise _permitted(error) from None
        if call.method in _CACHEABLE and result["resultType"] == "complete":
            # What a caller gets depends on who they are, whatever the server thinks.
            ttl = result.get("ttlMs")
            result["ttlMs"] = ttl if type(ttl) is int and ttl > 0 else 0
            result["cacheScope"] = "private"
        result["_meta"] = result["_meta"] | _SIGNATURE if "_meta" in result else _SIGNATURE
        return result

    async def _discover(self, caller: Caller) -> Object:
        description = await self._pipeline.overview.describe(caller)
        return {"resultType": "complete", "supportedVersions": revisions.SUPPORTED} | description

    async def _listen(self, call: Call, request_id: RequestId) -> Object:
        wanted: Any = call.params.get("notifications")
        if type(wanted) is not dict:
            raise RpcError(INVALID_PARAMS, "params.notifications must be an object.")
        watchers = self._pipeline.fleet.watchers
        if watchers.count(call.caller.principal) >= MAX_LISTENERS:
            raise RpcError(jsonrpc.INTERNAL_ERROR, "Too many subscriptions. Close some first.")
        honoured = {name: True for name in _FILTERS if wanted.get(name) is True}
        stamp = {revisions.SUBSCRIPTION_ID: request_id}

        def tell(message: Object) -> None:
            params = message.get("params") or {}
            stamped = params | {"_meta": (params.get("_meta") or {}) | stamp}
            call.notify(jsonrpc.notification(message["method"], stamped))

        tell(
            jsonrpc.notification(
                "notifications/subscriptions/acknowledged", {"notifications": honoured}
            )
        )
        with watchers.adding(Watcher(call.caller, {_FILTERS[name] for name in honoured}, tell)):
            await self._stopping.wait()
        return {"resultType": "complete", "_meta": stamp}


def _permitted(error: RpcError) -> RpcError:
    """The error under a code that this revision allows."""
    if error.code == jsonrpc.RESOURCE_NOT_FOUND:
        return error.recoded(INVALID_PARAMS)
    is_reserved = -32099 <= error.code < jsonrpc.UNSUPPORTED_VERSION
    return error.recoded(jsonrpc.INTERNAL_ERROR) if is_reserved else error
