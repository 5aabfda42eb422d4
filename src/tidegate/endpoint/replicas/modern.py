"""Stateless requests that are about something which another replica holds."""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any

from tidegate.config.model import Command
from tidegate.core.call import Call, Notify
from tidegate.endpoint.front import Front
from tidegate.endpoint.listen import ACKNOWLEDGED, Listen
from tidegate.endpoint.modern import Modern
from tidegate.endpoint.replicas.letters import out_of_reach, packed, unpacked
from tidegate.endpoint.tasks import modern as tasks
from tidegate.store.shared.peers import Peers, Unreached
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RequestId, RpcError

TOPIC = "call"


class SharedModern(Modern):
    def __init__(self, front: Front, peers: Peers) -> None:
        super().__init__(front)
        self._peers = peers

    async def answer(self, call: Call, request_id: RequestId) -> Object:
        is_task = call.method in tasks.METHODS and call.takes_tasks
        if is_task:
            home, is_only_there = self._peers.other_named_in(call.params.get("taskId")), True
        else:
            home, is_only_there = self._home_of_round(call)
        if home:
            try:
                return await _forward(self._peers, home, call)
            except Unreached as fault:
                if is_only_there or fault.may_have_heard:
                    raise out_of_reach(fault, is_task=is_task) from None
        return await super().answer(call, request_id)

    def _home_of_round(self, call: Call) -> tuple[str | None, bool]:
        """The other replica at which a call should go on, and whether it can nowhere else."""
        with suppress(RpcError):
            if "requestState" in call.params:
                state, replica = self._front.seal.open(call, call.params["requestState"])
                server = self._pipeline.snapshot.config.servers.get(state.server or "")
                # A command's own state may be good only at the process that made it.
                if state.ticket or (server and isinstance(server.address, Command)):
                    return self._peers.other_named_in(replica), bool(state.ticket)
        return None, False

    def _listen(self, call: Call, request_id: RequestId) -> Listen:
        return _SharedListen(self._front, call, request_id, self._peers)


class _SharedListen(Listen):
    def __init__(self, front: Front, call: Call, request_id: RequestId, peers: Peers) -> None:
        super().__init__(front, call, request_id)
        self._peers = peers
        self._failure: asyncio.Future[RpcError] = asyncio.get_running_loop().create_future()

    async def _follow(self, task_id: str, held: ExitStack) -> bool:
        if not (home := self._peers.other_named_in(task_id)):
            return await super()._follow(task_id, held)
        is_found: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        held.callback(self._peers.background.spawn(self._relay(home, task_id, is_found)).cancel)
        return await asyncio.shield(is_found)

    async def _wait(self, stopping: asyncio.Event) -> None:
        stopped: asyncio.Future[Any] = asyncio.create_task(stopping.wait())
        try:
            await asyncio.wait([stopped, self._failure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
        if self._failure.done():
            raise self._failure.result()

    async def _relay(self, home: str, task_id: str, is_found: asyncio.Future[bool]) -> None:
        is_awaited = False

        def take(message: Object) -> None:
            nonlocal is_awaited
            if message["method"] == ACKNOWLEDGED:
                is_awaited = bool(message["params"]["notifications"]["taskIds"])
                is_found.set_result(is_awaited)
            else:
                is_awaited = message["params"]["status"] in ("working", "input_required")
                self._tell(message)

        params = {"notifications": {"taskIds": [task_id]}}
        call = Call(self._call.caller, self._call.method, params, take, takes_tasks=True)
        try:
            await _forward(self._peers, home, call)
        except (Unreached, RpcError) as fault:
            # The client would wait for ever for the task's end.
            if is_awaited and not self._failure.done():
                error = fault if isinstance(fault, RpcError) else out_of_reach(fault, is_task=True)
                self._failure.set_result(error)
        finally:
            if not is_found.done():
                is_found.set_result(False)


async def _forward(peers: Peers, home: str, call: Call) -> Object:
    fields = {name: getattr(call, name) for name in ("headers", "log_level", "takes_tasks")}
    if call.caller.is_app:
        fields["is_app"] = True
    letter = [packed(call.caller), call.method, call.params, fields]
    return dict(await peers.ask(home, TOPIC, letter, call.notify))


def call_in(letter: list[Any], notify: Notify) -> Call:
    caller, method, params, fields = letter
    caller = unpacked(caller)._replace(is_app=fields.pop("is_app", False))
    return Call(caller, method, params, notify, **fields)
