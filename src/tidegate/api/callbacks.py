"""The program's end of one request: what the gateway says and asks before its result."""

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


def client_capabilities(handlers: Handlers) -> bytes:
    modes = {"form": handlers.on_form, "url": handlers.on_link}
    declared: Object = {"sampling": {}} if handlers.on_sampling else {}
    if any(modes.values()):
        declared["elicitation"] = {mode: {} for mode in modes if modes[mode]}
    return capabilities.understood(declared | ({"roots": {}} if handlers.roots else {}))


def call_handler(handler: Callable[P, None] | None, *args: P.args, **kwargs: P.kwargs) -> None:
    """A listener's fault must not lose the result of a call that has run."""
    try:
        if handler:
            handler(*args, **kwargs)
    except Exception:
        log.exception("A handler failed.")


class RequestCallbacks:
    def __init__(self, handlers: Handlers, name: str, on_admitted: Callable[[], None] | None = None) -> None:
        self.on_admitted = on_admitted
        """Called once the guards have let the call go, and its taint is stored."""
        self.has_answered = False
        """Whether the server has been given anything since the call began."""
        self._handlers = handlers
        self._name = name

    def on_notification(self, message: Object) -> None:
        if message["method"] == "notifications/progress":
            params = to_plain_json(message["params"])
            progress = Progress(
                name=self._name, progress=params["progress"], total=params.get("total"), message=params.get("message")
            )
            call_handler(self._handlers.on_progress, progress)

    async def on_question(self, question: Object) -> Object:
        """A refusal is raised as `RpcError`."""
        try:
            answer = await self._answer(question)
            if answer is not None:
                return to_gateway_json(answer)
        except Exception:
            log.exception("A handler failed.")
            raise RpcError(INTERNAL_ERROR, "The client could not answer.") from None
        raise RpcError(_USER_REJECTED, "The user declined the server's request.")

    async def _answer(self, question: Object) -> Object | None:
        handlers, method = self._handlers, question["method"]
        handler_question = Question(name=self._name, params=to_plain_json(question["params"]))
        if method == capabilities.ROOTS:
            folders = [Path(root).expanduser().resolve() for root in handlers.roots]
            return {"roots": [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]}
        if questions.is_link(question):
            # Declined, a hold comes back as a result, as it does where there is no `on_link`.
            is_hold = _APPROVAL_PAGE.search(handler_question.params["url"])
            agrees = not is_hold and handlers.on_link and await handlers.on_link(handler_question)
            return {"action": "accept" if agrees else "decline"}
        self.has_answered = True
        if method == capabilities.ELICITATION:
            form_values = await handlers.on_form(handler_question) if handlers.on_form else None
            return {"action": "decline"} if form_values is None else {"action": "accept", "content": form_values}
        sample = await handlers.on_sampling(handler_question) if handlers.on_sampling else None
        if isinstance(sample, str):
            content = {"type": "text", "text": sample}
            return {"role": "assistant", "content": content, "model": "unknown"}
        return sample
