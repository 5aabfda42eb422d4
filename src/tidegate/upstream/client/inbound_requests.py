"""The questions that a server asks of its client: requests within a session, or `inputRequests` in a result."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from tidegate.core.text import shorten
from tidegate.core.wire import capabilities, jsonrpc, questions
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import RequestId, RpcError
from tidegate.core.wire.results import MalformedResult
from tidegate.core.wire.revisions import LEGACY, RELATED_TASK
from tidegate.upstream.errors import UpstreamError

MAX_OPEN_REQUESTS = 10_000


class InboundRequests:
    """Validates the requests that a session's server sends, and sends each response once its answer is there."""

    def __init__(self, send: Callable[[Object], None]) -> None:
        self.client_caps = capabilities.NONE
        """The capabilities that the server was told of. A request for any other is refused."""
        self._send = send
        self._open: dict[RequestId, asyncio.Future[Object]] = {}

    def handle(
        self, request: Object, ask: Callable[[Object, object], asyncio.Future[Object]], revision: str | None
    ) -> None:
        """Answer a ping at once. Give any other request to `ask`, with the id of the task that it names."""
        request_id, method = request["id"], request["method"]
        if not jsonrpc.is_id(request_id) or request_id in self._open:
            return
        if method == "ping":
            self._send(jsonrpc.response(request_id, {}))
            return
        task_id = value_at(request, ("params", "_meta", RELATED_TASK, "taskId"))
        try:
            answer = ask(self._validate(request), task_id)
        except RpcError as error:
            self._send(jsonrpc.error_response(request_id, error))
            return
        self._open[request_id] = answer
        answer.add_done_callback(partial(self._send_response, request_id, method, revision or LEGACY[0]))

    def cancel(self, request_id: Any) -> None:
        """Withdraw a question. The server gets no response to it."""
        if jsonrpc.is_id(request_id) and (answer := self._open.pop(request_id, None)):
            answer.cancel()

    def cancel_all(self) -> None:
        for request_id in list(self._open):
            self.cancel(request_id)

    def _validate(self, request: Object) -> Object:
        method = request["method"]
        if type(method) is not str or method not in capabilities.NEEDED_FOR:
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, "The client does not offer this.")
        try:
            question = questions.checked_question(request)
        except MalformedResult:
            raise RpcError(jsonrpc.INVALID_PARAMS, f"The {method} is incomplete.") from None
        if required := capabilities.lacking(self.client_caps, question):
            is_partly_supported = required.keys() <= capabilities.parsed(self.client_caps).keys()
            code = jsonrpc.INVALID_PARAMS if is_partly_supported else jsonrpc.METHOD_NOT_FOUND
            raise capabilities.missing(required).recoded(code)
        if len(self._open) >= MAX_OPEN_REQUESTS:
            raise RpcError(jsonrpc.INTERNAL_ERROR, "Too many requests are open.")
        return question

    def _send_response(self, request_id: RequestId, method: str, revision: str, answer: asyncio.Future[Object]) -> None:
        error = None if answer.cancelled() else answer.exception()
        if self._open.get(request_id) is not answer:
            return
        del self._open[request_id]
        if answer.cancelled() or error:
            no_answer = RpcError(jsonrpc.INTERNAL_ERROR, "The client gave no answer.")
            self._send(jsonrpc.error_response(request_id, error if isinstance(error, RpcError) else no_answer))
        else:
            self._send(jsonrpc.response(request_id, questions.for_server(method, answer.result(), revision)))


def validate_questions(requests: Any, client_caps: bytes) -> dict[str, Object]:
    """Check a modern server's `inputRequests`. Raises `RpcError` if one needs a capability that the client lacks."""
    try:
        if type(requests or {}) is not dict:
            raise MalformedResult("its inputRequests are not an object")
        input_requests = {key: questions.checked_question(request) for key, request in (requests or {}).items()}
    except MalformedResult as error:
        raise UpstreamError(f"sent a malformed result: {error}") from None
    required: Object = {}
    for question in input_requests.values():
        required |= capabilities.lacking(client_caps, question) or {}
    if required:
        raise capabilities.missing(required)
    return input_requests


def unanswered_question_error(refusal: RpcError) -> RpcError:
    """Make the error that ends a call whose question was refused, which a modern server cannot be told of."""
    problem = f"The server had a question, which got no answer: {shorten(refusal.message, 300)}"
    return RpcError(jsonrpc.INTERNAL_ERROR, problem)
