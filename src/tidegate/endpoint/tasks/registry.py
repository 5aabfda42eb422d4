"""Running and finished tasks, by the principal that owns them."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Call, Caller, TaskUpdate
from tidegate.core.conversation import Conversation
from tidegate.core.principal import Principal
from tidegate.core.questions import PendingQuestions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RpcError, crashed
from tidegate.pipeline.pipeline import Pipeline
from tidegate.pipeline.questions.input_loop import drive_to_completion

log = logging.getLogger(__name__)

MAX_TASKS_PER_PRINCIPAL = 256
DEFAULT_TTL_MS, MAX_TTL_MS = 3_600_000, 86_400_000
_DEFAULT_POLL_MS = 500


class McpTask:
    """A call that runs in the background. A client learns of it as a task only once it is in the `TaskRegistry`."""

    def __init__(self, pipeline: Pipeline, call: Call, ttl_ms: int | None = None) -> None:
        self.id = pipeline.replica_id + secrets.token_urlsafe(18)
        self.caller, self.conversation = call.caller, call.conversation
        self.created_at = self.updated_at = clock.timestamp()
        self.ttl_ms = min(ttl_ms or DEFAULT_TTL_MS, MAX_TTL_MS)
        self.poll_ms = _DEFAULT_POLL_MS
        self.message: str | None = None
        self.outcome: Object | RpcError | None = None
        self.is_cancelled = self.result_fetched = False
        self.questions = PendingQuestions(self.notify_observers)
        self.observers: set[Callable[[], None]] = set()
        """Called after each change."""
        self.waiter_count = 0
        self.next_poll_at = 0.0
        self.expiry_timer: asyncio.TimerHandle | None = None
        self._has_client_ttl = ttl_ms is not None
        self._pipeline, self._call = pipeline, call
        self._started = asyncio.Event()
        call.on_task = self._on_upstream_update
        self.first_round = asyncio.create_task(pipeline.handle(call))
        self._work: asyncio.Task[Any] = self.first_round
        self.first_round.add_done_callback(lambda _: self._started.set())

    @property
    def is_done(self) -> bool:
        return self.is_cancelled or self.outcome is not None

    @property
    def status(self) -> str:
        if self.is_done:
            has_failed = isinstance(self.outcome, RpcError)
            return "cancelled" if self.is_cancelled else "failed" if has_failed else "completed"
        return "input_required" if self.questions else "working"

    def is_visible_to(self, owner: Caller) -> bool:
        return owner.endpoint == self.caller.endpoint and self._pipeline.still_allows(self._call)

    async def reapply_taint(self, reader: Conversation | None = None) -> None:
        """Taint the task's own conversation again, and with it `reader`, if that is another one."""
        if reader:
            await self._pipeline.join_conversation(self._call, reader)
        await self._pipeline.reapply_taint(self._call)

    async def wait_started(self, timeout: float | None = None) -> None:
        """Wait until the first round is over, or the server has made a task of the call."""
        try:
            async with asyncio.timeout(timeout):
                await self._started.wait()
        except TimeoutError:
            pass
        except asyncio.CancelledError:
            self.cancel()
            raise

    def run_in_background(self, on_restart: Callable[[], None] = lambda: None) -> None:
        """Drive the call through its remaining rounds. `on_restart` is as for `drive_to_completion`."""
        self._work = asyncio.create_task(self._run_to_completion(on_restart))

    def cancel(self) -> None:
        if not self.is_done:
            self.is_cancelled = True
            self.first_round.cancel()
            self._work.cancel()
            self.notify_observers()

    @contextmanager
    def waiting(self, observer: Callable[[], None]) -> Iterator[None]:
        """Observe the task during the block. It does not expire meanwhile, although its owner is not polling."""
        self.observers.add(observer)
        self.waiter_count += 1
        try:
            yield
        finally:
            self.waiter_count -= 1
            self.observers.discard(observer)

    def notify_observers(self) -> None:
        self.updated_at = clock.timestamp()
        for observer in list(self.observers):
            observer()

    def common_fields(self) -> Object:
        """Return the fields that a task has in both revisions."""
        times = {"createdAt": self.created_at, "lastUpdatedAt": self.updated_at}
        task = {"taskId": self.id, "status": self.status} | times
        message = self.outcome.message if isinstance(self.outcome, RpcError) else self.message
        return task | {"statusMessage": message} if message else task

    async def _run_to_completion(self, on_restart: Callable[[], None]) -> None:
        try:
            first = await self.first_round
            self.outcome = await drive_to_completion(self._pipeline, self._call, first, self.questions.ask, on_restart)
        except RpcError as error:
            self.outcome = error
        except Exception:
            log.exception("A task failed inside the gateway.")
            self.outcome = crashed()
        self.notify_observers()

    def _on_upstream_update(self, update: TaskUpdate) -> None:
        if update.is_cancelled and self.expiry_timer:
            self.cancel()
        self._started.set()
        self.poll_ms = update.poll_ms
        if update.ttl_ms and not self._has_client_ttl:
            self.ttl_ms = min(update.ttl_ms, MAX_TTL_MS)
        if update.message != self.message and not self.is_done:
            self.message = update.message
            self.notify_observers()


class TaskRegistry:
    """Holds each principal's tasks, up to a limit, until they expire."""

    def __init__(self) -> None:
        self._by_principal: dict[Principal, dict[str, McpTask]] = {}

    def has_capacity(self, principal: Principal) -> bool:
        owned = self._by_principal.get(principal, {})
        return len(owned) < MAX_TASKS_PER_PRINCIPAL or any(map(_is_evictable, owned.values()))

    def add(self, task: McpTask) -> bool:
        """Register a task, and return whether there was room. At the limit, a fetched or cancelled task is evicted."""
        if not self.has_capacity(task.caller.principal):
            return False
        owned = self._by_principal.setdefault(task.caller.principal, {})
        owned[task.id] = task
        if len(owned) > MAX_TASKS_PER_PRINCIPAL:
            self._remove(next(filter(_is_evictable, owned.values())))
        task.observers.add(lambda: self._reset_expiry(task) if task.is_done else None)
        self._reset_expiry(task)
        return True

    def for_caller(self, caller: Caller) -> Iterator[McpTask]:
        owned = self._by_principal.get(caller.principal, {})
        return (task for task in owned.values() if task.is_visible_to(caller))

    async def find(self, caller: Caller, task_id: Any, reader: Conversation | None) -> McpTask:
        """Return one of the caller's tasks. Someone else's gets the same error as one that does not exist."""
        task = self._by_principal.get(caller.principal, {}).get(task_id) if type(task_id) is str else None
        if task is None or not task.is_visible_to(caller):
            raise RpcError(INVALID_PARAMS, "Task not found. It may have expired.")
        if not task.is_done:
            self._reset_expiry(task)
        await task.reapply_taint(reader)
        return task

    def has_pending(self, grace_seconds: float) -> bool:
        """Whether any task is running, or has only just ended and has yet to be fetched."""
        since = clock.monotonic() - grace_seconds
        tasks = (task for owned in self._by_principal.values() for task in owned.values())
        return any(not task.is_done or (not _is_evictable(task) and task.next_poll_at > since) for task in tasks)

    def drop_for_principal(self, principal: Principal) -> None:
        for task in list(self._by_principal.get(principal, {}).values()):
            self._remove(task)

    def close(self) -> None:
        for principal in list(self._by_principal):
            self.drop_for_principal(principal)

    def _reset_expiry(self, task: McpTask) -> None:
        """Restart the task's time to live. It counts from the task's end or, until then, from its owner's last poll."""
        task.next_poll_at = clock.monotonic() + task.poll_ms / 1000
        if task.expiry_timer:
            task.expiry_timer.cancel()
        task.expiry_timer = asyncio.get_running_loop().call_later(task.ttl_ms / 1000, self._expire, task)

    def _expire(self, task: McpTask) -> None:
        if not task.is_done and task.waiter_count:
            self._reset_expiry(task)
        else:
            self._remove(task)

    def _remove(self, task: McpTask) -> None:
        task.cancel()
        task.observers.clear()
        if task.expiry_timer:
            task.expiry_timer.cancel()
        owned = self._by_principal[task.caller.principal]
        del owned[task.id]
        if not owned:
            del self._by_principal[task.caller.principal]


def _is_evictable(task: McpTask) -> bool:
    return task.result_fetched or task.is_cancelled
