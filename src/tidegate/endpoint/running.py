"""Requests being answered, which their sender may cancel."""

import asyncio
import logging
from collections.abc import Coroutine, Hashable
from typing import Any

from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RequestId, RpcError

log = logging.getLogger(__name__)

REASON_STOPPING = "The gateway is stopping."
REASON_INPUT_ENDED = "The input ended, and the answer took too long after that."


class ActiveRequests:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()  # To look it up is a system call.
        self._tasks: dict[asyncio.Task[Any], Hashable] = {}
        self._close_error: RpcError | None = None

    def __len__(self) -> int:
        return len(self._tasks)

    def __contains__(self, request_id: object) -> bool:
        return request_id in self._tasks.values()

    async def respond(
        self, request_id: RequestId, result: Coroutine[Any, Any, Object]
    ) -> Object | None:
        """The response to a request, or None if its sender cancelled it and so wants none."""
        if self._close_error:
            result.close()
            return jsonrpc.error_response(request_id, self._close_error)
        task = asyncio.current_task(self._loop)
        assert task
        self._tasks[task] = request_id
        try:
            return jsonrpc.response(request_id, await result)
        except RpcError as error:
            return jsonrpc.error_response(request_id, error)
        except asyncio.CancelledError:
            if task in self._tasks or task.uncancel():
                raise  # Not by us: the gateway is stopping.
            ended = self._close_error
            return jsonrpc.error_response(request_id, ended) if ended else None
        except Exception:
            log.exception("A request failed inside the gateway.")
            return jsonrpc.error_response(request_id, jsonrpc.crashed())
        finally:
            self._tasks.pop(task, None)

    def cancel(self, request_id: object) -> None:
        if not jsonrpc.is_id(request_id):
            return
        for task in [task for task, known in self._tasks.items() if known == request_id]:
            self.cancel_task(task)

    def cancel_task(self, task: asyncio.Task[Any] | None) -> None:
        if task and self._tasks.pop(task, None) is not None:
            task.cancel()

    def fail_all(self, reason: str) -> None:
        """Fail what is running and whatever comes later, so that no sender is left waiting."""
        advice = "A call may have run: check what it did before you repeat it."
        self._close_error = RpcError(jsonrpc.INTERNAL_ERROR, f"{reason} {advice}")
        for task in list(self._tasks):
            self.cancel_task(task)
