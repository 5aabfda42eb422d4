"""The requests that a session's server has sent, and that are yet to be answered."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from tidegate.core.wire import capabilities, jsonrpc, questions
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import RequestId, RpcError
from tidegate.core.wire.results import MalformedResult
from tidegate.core.wire.revisions import LEGACY, RELATED_TASK
from tidegate.upstream.client.pending_call import PendingCall

MAX_OPEN_REQUESTS = 10_000

QuestionHandler = Callable[[Object, PendingCall | None, object], asyncio.Future[Object]]
"""From a question, and the call or the task that it is known to belong to."""


class InboundRequests:
    def __init__(self, on_question: QuestionHandler, send: Callable[[Object], None]) -> None:
        self.client_caps = capabilities.NONE
        """What the server was told that its client can do."""
        self._on_question = on_question
        self._send = send
        self._open: dict[RequestId, asyncio.Future[Object]] = {}

    def handle(self, request: Object, pending_call: PendingCall | None, revision: str | None) -> None:
        request_id, method = request["id"], request["method"]
        if not jsonrpc.is_id(request_id) or request_id in self._open:
            return
        if method == "ping":
            self._send(jsonrpc.response(request_id, {}))
            return
        task_id = value_at(request, ("params", "_meta", RELATED_TASK, "taskId"))
        try:
            answer = self._on_question(self._validate(request), pending_call, task_id)
        except RpcError as error:
            self._send(jsonrpc.error_response(request_id, error))
            return
        self._open[request_id] = answer
        answer.add_done_callback(partial(self._send_response, request_id, method, revision or LEGACY[0]))

    def cancel(self, request_id: Any) -> None:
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
            refusal = error if isinstance(error, RpcError) else no_answer
            self._send(jsonrpc.error_response(request_id, refusal))
        else:
            result = questions.for_server(method, answer.result(), revision)
            self._send(jsonrpc.response(request_id, result))
