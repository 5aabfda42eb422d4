"""The questions of one call that are waiting for their answers."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from functools import partial

from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError

MAX_PENDING_QUESTIONS = 100


class PendingQuestions:
    """Holds a call's open questions by key, each with the future of its answer."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a question is asked or withdrawn."""
        self._on_change = on_change
        self._ids = itertools.count(1)
        self._pending: dict[str, tuple[Object, asyncio.Future[Object]]] = {}

    def __len__(self) -> int:
        return len(self._pending)

    def by_key(self) -> dict[str, Object]:
        """Return the open questions. No key is ever used twice."""
        return {key: question for key, (question, _) in self._pending.items()}

    def ask(self, question: Object) -> asyncio.Future[Object]:
        """Add a question. The future gives the answer, or raises the refusal as `RpcError`. Cancel it to withdraw."""
        if len(self._pending) >= MAX_PENDING_QUESTIONS:
            raise RpcError(INTERNAL_ERROR, f"{MAX_PENDING_QUESTIONS} questions of this call are still open.")
        key = f"q{next(self._ids)}"
        answer: asyncio.Future[Object] = asyncio.get_running_loop().create_future()
        self._pending[key] = question, answer
        answer.add_done_callback(partial(self._on_done, key))
        self._on_change()
        return answer

    def resolve(self, outcomes: Mapping[str, Object | RpcError]) -> None:
        """Deliver answers and refusals. A key that was not asked, or has been answered, is ignored."""
        for key in [key for key in self._pending if key in outcomes]:
            answer, outcome = self._pending.pop(key)[1], outcomes[key]
            if answer.done():
                continue
            if isinstance(outcome, RpcError):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)

    def cancel_all(self) -> None:
        for _, answer in self._pending.values():
            answer.cancel()
        self._pending.clear()

    def _on_done(self, key: str, answer: asyncio.Future[Object]) -> None:
        if not answer.cancelled():
            answer.exception()  # Whoever asked may have left, which is no cause for a warning.
        if self._pending.pop(key, None):
            self._on_change()
