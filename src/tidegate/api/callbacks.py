"""Passes the notifications and questions that arrive during a request to the program's `Handlers`."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec

from tidegate.api.handlers import Handlers, Progress, Question
from tidegate.api.values import to_gateway_json, to_plain_json
from tidegate.core.wire import capabilities, questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.security.approvals.store import PAGE_PATH

log = logging.getLogger(__name__)
P = ParamSpec("P")
_USER_REJECTED = -1
_APPROVAL_PAGE = re.compile(rf"{PAGE_PATH}/\w+$")


class RequestCallbacks:
    """The callbacks of one request. `name` is the tool, prompt or URI that the request is for."""

    def __init__(
        self,
        handlers: Handlers,
        name: str,
        conversation_id: str | None = None,
        on_admitted: Callable[[], None] | None = None,
    ) -> None:
        self.on_admitted = on_admitted
        """Called once the call has passed the guards and its taint is stored."""
        self.has_answered = False
        """Whether a form or a sampling request has been answered, which means that the tool has started."""
        self._handlers = handlers
        self._name = name
        self._conversation_id = conversation_id

    def on_notification(self, message: Object) -> None:
        if message["method"] == "notifications/progress":
            params = to_plain_json(message["params"])
            reported = {key: params.get(key) for key in ("progress", "total", "message")}
            progress = Progress(name=self._name, conversation_id=self._conversation_id, **reported)
            call_handler(self._handlers.on_progress, progress)

    async def on_question(self, question: Object) -> Object:
        """Return the answer to a server's question. Raises `RpcError` if the handler refuses or fails."""
        try:
            answer = await self._answer(question)
            if answer is not None:
                return to_gateway_json(answer)
        except Exception:
            log.exception("A handler failed.")
            raise RpcError(INTERNAL_ERROR, "The client could not answer.") from None
        raise RpcError(_USER_REJECTED, "The user declined the server's request.")

    async def _answer(self, request: Object) -> Object | None:
        handlers, method = self._handlers, request["method"]
        params = to_plain_json(request["params"])
        question = Question(name=self._name, params=params, conversation_id=self._conversation_id)
        if method == capabilities.ROOTS:
            folders = [Path(root).expanduser().resolve() for root in handlers.roots]
            return {"roots": [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]}
        if questions.is_link(request):
            # Decline a link to an approval page, so that the hold comes back as a result, as without `on_link`.
            is_hold = _APPROVAL_PAGE.search(question.params["url"])
            agrees = not is_hold and handlers.on_link and await handlers.on_link(question)
            return {"action": "accept" if agrees else "decline"}
        self.has_answered = True
        if method == capabilities.ELICITATION:
            form_values = await handlers.on_form(question) if handlers.on_form else None
            return {"action": "decline"} if form_values is None else {"action": "accept", "content": form_values}
        sample = await handlers.on_sampling(question) if handlers.on_sampling else None
        if isinstance(sample, str):
            return {"role": "assistant", "content": {"type": "text", "text": sample}, "model": "unknown"}
        return sample


def client_capabilities(handlers: Handlers) -> bytes:
    """Return the encoded MCP capabilities that these handlers can serve."""
    modes = {"form": handlers.on_form, "url": handlers.on_link}
    declared: Object = {"sampling": {}} if handlers.on_sampling else {}
    if any(modes.values()):
        declared["elicitation"] = {mode: {} for mode in modes if modes[mode]}
    return capabilities.understood(declared | ({"roots": {}} if handlers.roots else {}))


def call_handler(handler: Callable[P, None] | None, *args: P.args, **kwargs: P.kwargs) -> None:
    """Call a handler, if there is one. Its exception is only logged, so that the result of a call is not lost."""
    try:
        if handler:
            handler(*args, **kwargs)
    except Exception:
        log.exception("A handler failed.")
