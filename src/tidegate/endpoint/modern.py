"""Towards clients of the stateless revision, whose every request stands alone."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from tidegate.catalog.kinds import Kind
from tidegate.core.call import Call, Caller, Continuation, Notify, Traits, ignore
from tidegate.endpoint.front import Front
from tidegate.endpoint.intake import names_an_app, plain_params
from tidegate.endpoint.listen import Listen
from tidegate.endpoint.tasks import modern as tasks
from tidegate.upstream.rounds import MAX_ROUNDS
from tidegate.wire import capabilities, jsonrpc, levels, questions, revisions, routing
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, RequestId, RpcError
from tidegate.wire.revisions import MODERN, Era
from tidegate.wire.upgrade import permitted

_CACHEABLE = frozenset({"server/discover", "resources/read", *(kind.method for kind in Kind)})
_LONGEST_TTL_MS = 60_000
"""A client's cache also keeps what its caller has since lost the right to see."""
_SIGNATURE = {revisions.SERVER_INFO: revisions.GATEWAY_INFO}


def has_envelope(message: Object) -> bool:
    params = message.get("params") or {}
    return revisions.PROTOCOL_VERSION in (params.get("_meta") or ())


def envelope_of(message: Object) -> tuple[str, Object]:
    """The revision that a request speaks, and its sender's capabilities."""
    meta = (message.get("params") or {}).get("_meta") or {}
    version = meta.get(revisions.PROTOCOL_VERSION)
    declared = meta.get(revisions.CLIENT_CAPABILITIES)
    if type(version) is not str or type(declared) is not dict:
        raise no_envelope()
    return version, declared


def read_call(
    message: Object,
    origin: Caller,
    notify: Notify,
    headers: Mapping[str, str] | None = None,
) -> Call:
    """Check a request's envelope, and its HTTP headers if it came with any."""
    method, params = message["method"], message.get("params") or {}
    version, declared = envelope_of(message)
    if headers is not None and (sent := headers.get("mcp-protocol-version")) != version:
        raise routing.mismatch("MCP-Protocol-Version", sent)
    if version != MODERN:
        raise unsupported(version)
    if headers is not None:
        routing.check_headers(headers, method, params, required=True)
        headers = _parameter_headers(headers)
    is_app = origin.is_app or names_an_app(params["_meta"].get(revisions.CLIENT_INFO))
    caller = _as_declared(origin, capabilities.understood(declared), is_app)
    level = params["_meta"].get(revisions.LOG_LEVEL)
    level = level if level is None else levels.checked_level(level)
    call = Call(caller, method, plain_params(message), notify, headers, level)
    call.params.pop("task", None)
    call.takes_tasks = capabilities.has_tasks(declared)
    return call


@lru_cache(maxsize=4096)
def _as_declared(origin: Caller, declared: bytes, is_app: bool) -> Caller:
    return origin._replace(traits=Traits(Era.MODERN, declared), is_app=is_app)


def _parameter_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    prefix = routing.PARAMETER_PREFIX
    if prefix not in "".join(headers):
        return {}
    return {name: value for name, value in headers.items() if name.startswith(prefix)}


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
    def __init__(self, front: Front) -> None:
        self._front = front
        self._pipeline = front.pipeline
        self._stopping = asyncio.Event()

    def end_streams(self) -> None:
        self._stopping.set()

    async def answer(self, call: Call, request_id: RequestId) -> Object:
        try:
            if call.method == "server/discover":
                result = await self._discover(call.caller)
            elif call.method == "subscriptions/listen":
                result = await self._listen(call, request_id).run(self._stopping)
            elif call.method not in tasks.METHODS:
                result = await self._round(call)
            elif call.takes_tasks:
                result = await tasks.answer(self._front.jobs, call)
            else:
                raise capabilities.missing_tasks()
        except RpcError as error:
            raise permitted(error) from None
        finally:
            call.notify = ignore  # The call may go on, but this request's stream is over.
        if call.method in _CACHEABLE and result["resultType"] == "complete":
            # What a caller gets depends on who they are, whatever the server thinks.
            ttl = 0 if call.resumes else result.get("ttlMs")
            result["ttlMs"] = min(ttl, _LONGEST_TTL_MS) if type(ttl) is int and ttl > 0 else 0
            result["cacheScope"] = "private"
        result["_meta"] = result["_meta"] | _SIGNATURE if "_meta" in result else _SIGNATURE
        return result

    def _listen(self, call: Call, request_id: RequestId) -> Listen:
        return Listen(self._front, call, request_id)

    async def _discover(self, caller: Caller) -> Object:
        description = await self._pipeline.snapshot.overview.describe(caller)
        description["capabilities"].setdefault("extensions", {})[capabilities.TASKS] = {}
        return {"resultType": "complete", "supportedVersions": revisions.SUPPORTED} | description

    async def _round(self, call: Call) -> Object:
        params, number = call.params, 1
        if "inputResponses" in params:
            questions.checked_answers(params["inputResponses"])
        if "requestState" in params:
            call.resumes, _ = self._front.seal.open(call, params.pop("requestState"))
            if call.resumes.server is None:
                number, call.resumes = call.resumes.round, None
                if not _has_agreed(params.pop("inputResponses", {})):
                    return _declined(call)
        try:
            if call.takes_tasks and call.method == "tools/call":
                result = await tasks.call_or_begin(self._pipeline, self._front.jobs, call)
            else:
                result = await self._pipeline.handle(call)
        except RpcError as error:
            result = _links_to_visit(call, error, number)
        if result["resultType"] == "input_required":
            # The client repeats what it sent, not what the guards made of it.
            sent = replace(call, params=params)
            result["requestState"] = self._front.seal.close(sent, result["requestState"])
            for key, question in result.get("inputRequests", {}).items():
                result["inputRequests"][key] = questions.for_client(question, MODERN)
        return result


def _links_to_visit(call: Call, error: RpcError, number: int) -> Object:
    """A legacy server fails a call until the person has been to its links. Here that is a round."""
    links = questions.links_in(error) if call.method in questions.MAY_ASK else []
    if not links or number >= MAX_ROUNDS:
        raise error
    if required := capabilities.lacking(call.caller.traits.capabilities, links[0]):
        raise capabilities.missing(required)
    asked = {f"link{at}": link for at, link in enumerate(links, 1)}
    afresh = Continuation(None, number + 1, call.id)
    return {"resultType": "input_required", "inputRequests": asked, "requestState": afresh}


def _has_agreed(answers: Object) -> bool:
    return bool(answers) and all(answer.get("action") == "accept" for answer in answers.values())


def _declined(call: Call) -> Object:
    said = "The server needs the user to open a link first, and the user declined."
    if call.method != "tools/call":
        raise RpcError(jsonrpc.INTERNAL_ERROR, said)
    return {"resultType": "complete", "content": [{"type": "text", "text": said}], "isError": True}
