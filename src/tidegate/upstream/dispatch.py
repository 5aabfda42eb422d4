"""Getting a call to an instance of its server, and the outcome back."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.kinds import ListKind
from tidegate.config.servers import ServerConfig
from tidegate.core.call import Call, Caller
from tidegate.core.wire import capabilities, questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import HEADER_MISMATCH, RpcError
from tidegate.core.wire.revisions import Era
from tidegate.upstream.client import responses
from tidegate.upstream.client.pending_call import PendingCall
from tidegate.upstream.errors import DefinitionChanged, StaleConnection, UpstreamError, UpstreamUnreachable
from tidegate.upstream.instance import Instance
from tidegate.upstream.lists.subscriptions import Subscriber
from tidegate.upstream.pool import InstancePool
from tidegate.upstream.questions.rounds import RoundRunner
from tidegate.upstream.questions.suspended_calls import ResumableCall, SuspendedCalls

_MAX_STALE_RETRIES = 2
_MAX_LOCK_WAIT_SECONDS = 10.0


class InstanceProvider(Protocol):
    config: ServerConfig

    def instance_for(self, caller: Caller) -> Awaitable[Instance]: ...

    def report_reachability(self, error: UpstreamError | None) -> None: ...


class Dispatcher:
    def __init__(self, server: InstanceProvider, pool: InstancePool, suspended_calls: SuspendedCalls) -> None:
        self._server = server
        self._config = server.config
        self._pool = pool
        self._round_runner = RoundRunner(server.config.name, suspended_calls)
        self._was_unreachable = False

    async def send(self, call: Call, params: Object, item: CatalogEntry | None) -> Object:
        """One round of a call: its result, or its server's questions."""
        caller = call.caller
        if call.continuation is None and not capabilities.can_be_asked(caller.traits.capabilities):
            result = await self._send_with_retries(params, item, PendingCall(call))
            return self._round_runner.with_continuation(call, result)
        instance = self._pool.assigned_to(caller) or await self._server.instance_for(caller)
        may_suspend = (
            call.method in questions.MAY_ASK
            and instance.asks_during_calls
            and capabilities.can_be_asked(instance.client_caps_for(caller.traits))
        )
        work = partial(self._send_with_retries, params, item)
        return await self._round_runner.run(call, work, may_suspend=may_suspend)

    async def subscribe(self, caller: Caller, uri: str, subscriber: Subscriber) -> Callable[[], None]:
        """Gives what ends the subscription."""
        retries = _MAX_STALE_RETRIES
        while True:
            instance = await self._server.instance_for(caller)
            try:
                await instance.subscribe(uri, subscriber)
            except StaleConnection:
                if (retries := retries - 1) < 0:
                    raise
            except RpcError as error:
                raise responses.relay_error(error) from None
            else:
                return partial(instance.subscriptions.remove, uri, subscriber)

    async def _send_with_retries(self, params: Object, item: CatalogEntry | None, pending_call: PendingCall) -> Object:
        """A call goes a second time only if the server turned it away unread."""
        call, retries = pending_call.call, _MAX_STALE_RETRIES
        while True:
            instance = self._pool.assigned_to(call.caller) or await self._server.instance_for(call.caller)
            try:
                if isinstance(pending_call, ResumableCall) and _needs_principal_lock(instance):
                    result = await self._send_under_lock(instance, pending_call, params, item)
                elif call.method == "resources/read":
                    result = await _read_resource(instance, pending_call, params)
                else:
                    result = await instance.send(pending_call, params, item)
            except StaleConnection:
                if (retries := retries - 1) < 0:
                    raise
            except UpstreamUnreachable as error:
                self._was_unreachable = True
                self._server.report_reachability(error)
                raise
            except RpcError as error:
                is_outdated = error.code == HEADER_MISMATCH and (retries := retries - 1) >= 0
                if not (is_outdated and (item := await _refetch_tool(instance, call, item))):
                    raise responses.relay_error(error) from None
            else:
                if self._was_unreachable:
                    self._was_unreachable = False
                    self._server.report_reachability(None)
                client_caps = instance.client_caps_for(call.caller.traits)
                return responses.validate_result(call.method, result, client_caps)

    async def _send_under_lock(
        self, instance: Instance, pending_call: PendingCall, params: Object, item: CatalogEntry | None
    ) -> Any:
        """Rather than wait for another person to answer, a caller gets a process of its own."""
        caller, attributor = pending_call.call.caller, instance.attributor
        deadline = time.monotonic() + min(self._config.timeout, _MAX_LOCK_WAIT_SECONDS)

        def is_held_up() -> bool:
            return any(other.has_open_question or other.task_id for other in attributor.running_calls)

        with instance.in_use():
            has_lock = await instance.principal_lock.acquire(
                caller.principal, lambda: is_held_up() or time.monotonic() > deadline
            )
        if has_lock:
            try:
                if not attributor.is_ambiguous(pending_call):
                    return await instance.send(pending_call, params, item)
            finally:
                instance.principal_lock.release()
        return await self._pool.private_for(caller).send(pending_call, params, item)


def _needs_principal_lock(instance: Instance) -> bool:
    return instance.traits.era is Era.LEGACY and not instance.attributor.is_private


async def _read_resource(instance: Instance, pending_call: PendingCall, params: Object) -> Any:
    call, resource_cache = pending_call.first_round, instance.resource_cache
    if call.continuation or instance.traits.era is Era.LEGACY or not params.keys() <= {"uri", "_meta"}:
        return await instance.send(pending_call, params, None)
    if cached := resource_cache.get(call.caller, params["uri"]):
        return cached
    generation = resource_cache.generation
    result = await instance.send(pending_call, params, None)
    resource_cache.put(call.caller, params["uri"], result, generation)
    return result


async def _refetch_tool(instance: Instance, call: Call, item: CatalogEntry | None) -> CatalogEntry | None:
    """The tool as it is now, if it asks for other headers than it did."""
    fetcher = instance.fetchers_for(call.caller.traits)[ListKind.TOOLS]
    fetcher.invalidate()
    await fetcher.wait_for_update()
    newer = fetcher.catalog.by_name.get(item.name) if fetcher.catalog and item else None
    if newer and newer.pin.has_changed:
        raise DefinitionChanged("has changed this tool, which the user must review with `tidegate pins`")
    return newer if newer and item and newer.mirrors != item.mirrors else None
