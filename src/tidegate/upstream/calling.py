"""Getting a call to an instance of its server, and the outcome back."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from tidegate.catalog.kinds import Kind
from tidegate.catalog.shelf import Item
from tidegate.config.model import ServerConfig
from tidegate.core.call import Call, Caller
from tidegate.upstream import answers
from tidegate.upstream.conversation import Conversation
from tidegate.upstream.errors import Changed, Stale, Unreachable, UpstreamError
from tidegate.upstream.instance import Instance
from tidegate.upstream.parking import Parking
from tidegate.upstream.party import Party
from tidegate.upstream.pool import Pool
from tidegate.upstream.rounds import Rounds
from tidegate.upstream.subscriptions import Subscriber
from tidegate.wire import capabilities, questions
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import HEADER_MISMATCH, RpcError
from tidegate.wire.revisions import Era

_RETRIES_WHEN_STALE = 2
_LONGEST_WAIT_FOR_A_TURN = 10.0


class Host(Protocol):
    config: ServerConfig

    def instance_for(self, caller: Caller) -> Awaitable[Instance]: ...

    def take_reach(self, error: UpstreamError | None) -> None: ...


class Calls:
    def __init__(self, server: Host, pool: Pool, parking: Parking) -> None:
        self._server = server
        self._config = server.config
        self._pool = pool
        self._rounds = Rounds(server.config.name, parking)
        self._was_unreachable = False

    async def send(self, call: Call, params: Object, item: Item | None) -> Object:
        """One round of a call: its result, or its server's questions."""
        caller = call.caller
        if call.resumes is None and not capabilities.can_be_asked(caller.traits.capabilities):
            result = await self._outcome(params, item, Party(call))
            return self._rounds.continued(call, result)
        instance = self._pool.routed(caller) or await self._server.instance_for(caller)
        may_be_interrupted = (
            call.method in questions.MAY_ASK
            and instance.asks_during_calls
            and capabilities.can_be_asked(instance.told_of(caller.traits))
        )
        work = partial(self._outcome, params, item)
        return await self._rounds.run(call, work, may_be_interrupted=may_be_interrupted)

    async def subscribe(self, caller: Caller, uri: str, tell: Subscriber) -> Callable[[], None]:
        """Gives what ends the subscription."""
        retries = _RETRIES_WHEN_STALE
        while True:
            instance = await self._server.instance_for(caller)
            try:
                await instance.subscribe(uri, tell)
            except Stale:
                if (retries := retries - 1) < 0:
                    raise
            except RpcError as error:
                raise answers.relayed_error(error) from None
            else:
                return partial(instance.subscriptions.remove, uri, tell)

    async def _outcome(self, params: Object, item: Item | None, party: Party) -> Object:
        """A call goes a second time only if the server turned it away unread."""
        call, retries = party.call, _RETRIES_WHEN_STALE
        while True:
            instance = self._pool.routed(call.caller) or await self._server.instance_for(
                call.caller
            )
            try:
                if isinstance(party, Conversation) and _needs_turns(instance):
                    result = await self._in_turn(instance, party, params, item)
                elif call.method == "resources/read":
                    result = await _read(instance, party, params)
                else:
                    result = await instance.send(party, params, item)
            except Stale:
                if (retries := retries - 1) < 0:
                    raise
            except Unreachable as error:
                self._was_unreachable = True
                self._server.take_reach(error)
                raise
            except RpcError as error:
                is_outdated = error.code == HEADER_MISMATCH and (retries := retries - 1) >= 0
                if not (is_outdated and (item := await _relisted(instance, call, item))):
                    raise answers.relayed_error(error) from None
            else:
                if self._was_unreachable:
                    self._was_unreachable = False
                    self._server.take_reach(None)
                told = instance.told_of(call.caller.traits)
                return answers.checked_result(call.method, result, told)

    async def _in_turn(
        self, instance: Instance, party: Party, params: Object, item: Item | None
    ) -> Any:
        """Rather than wait for another person to answer, a caller gets a process of its own."""
        caller, board = party.call.caller, instance.switchboard
        deadline = time.monotonic() + min(self._config.timeout, _LONGEST_WAIT_FOR_A_TURN)

        def is_held_up() -> bool:
            return any(other.is_being_asked or other.task_id for other in board.parties)

        with instance.in_use():
            has_turn = await instance.turns.take(
                caller.principal, lambda: is_held_up() or time.monotonic() > deadline
            )
        if has_turn:
            try:
                if not board.could_be_mistaken(party):
                    return await instance.send(party, params, item)
            finally:
                instance.turns.leave()
        return await self._pool.apart(caller).send(party, params, item)


def _needs_turns(instance: Instance) -> bool:
    return instance.traits.era is Era.LEGACY and not instance.switchboard.is_private


async def _read(instance: Instance, party: Party, params: Object) -> Any:
    call, reads = party.opening, instance.reads
    if call.resumes or instance.traits.era is Era.LEGACY or not params.keys() <= {"uri", "_meta"}:
        return await instance.send(party, params, None)
    if kept := reads.find(call.caller, params["uri"]):
        return kept
    changes = reads.changes
    result = await instance.send(party, params, None)
    reads.keep(call.caller, params["uri"], result, changes)
    return result


async def _relisted(instance: Instance, call: Call, item: Item | None) -> Item | None:
    """The tool as it is now, if it asks for other headers than it did."""
    live = instance.lists(call.caller.traits)[Kind.TOOLS]
    live.take_notice()
    await live.caught_up()
    newer = live.shelf.by_name.get(item.name) if live.shelf and item else None
    if newer and newer.pin.has_changed:
        raise Changed("has changed this tool, which the user must review with `tidegate pins`")
    return newer if newer and item and newer.mirrors != item.mirrors else None
