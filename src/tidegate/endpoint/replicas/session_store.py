"""The session store of one replica."""

from typing import Any

from tidegate.core import clock
from tidegate.core.call import Caller, Notify
from tidegate.core.errors import UserError
from tidegate.core.net.request import HttpError, unavailable_error
from tidegate.core.wire import capabilities
from tidegate.core.wire.codec import Object, canonical
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.endpoint.replicas.codec import decode_caller
from tidegate.endpoint.replicas.session import SESSION_TOPIC, SESSION_TTL_SECONDS, TASKS_TOPIC, ReplicatedSession
from tidegate.endpoint.replicas.session_state import SessionStateStore
from tidegate.endpoint.session.session import Session, SessionStore
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.tasks.session import list_tasks
from tidegate.store.cluster.rpc import ReplicaRpc
from tidegate.store.secret import Secret

_STATE_UNAVAILABLE = "The session's notes are out of reach just now. Nothing was done. Try again."


class ReplicatedSessionStore(SessionStore):
    """A `SessionStore` whose ids hold, encrypted, what `initialize` settled, so that any replica can resume them."""

    def __init__(self, state: EndpointState, rpc: ReplicaRpc, state_store: SessionStateStore, secret: Secret) -> None:
        super().__init__(state)
        self._rpc = rpc
        self._state_store = state_store
        self._sealer = secret.sealer_for("session id 1")
        rpc.handlers[SESSION_TOPIC] = self._handle_replica_message
        rpc.handlers[TASKS_TOPIC] = lambda caller, _: list_tasks(state.task_registry, decode_caller(caller))
        rpc.bus.on_gap.append(self._on_bus_gap)

    def create(self, caller: Caller, initialize: Object) -> ReplicatedSession:
        return ReplicatedSession(self._state, caller, initialize, self._rpc, self._state_store)

    async def resume(self, caller: Caller, session_id: str) -> ReplicatedSession | None:
        if (session := self._find_local(caller, session_id) or self._restore_from_id(caller, session_id)) is None:
            return None
        try:
            await session.refresh_state()
        except UserError:
            raise unavailable_error(_STATE_UNAVAILABLE) from None
        return None if session.has_ended else session

    async def delete(self, session: Session, session_id: str) -> None:
        assert isinstance(session, ReplicatedSession)
        try:
            await session.delete()
        except UserError:
            raise unavailable_error(_STATE_UNAVAILABLE) from None

    def _assign_id(self, session: Session) -> str:
        assert isinstance(session, ReplicatedSession)
        session.expires_at = int(clock.time() + SESSION_TTL_SECONDS)
        declared = capabilities.parsed(session.caller.traits.capabilities)
        fields = [session.expires_at, session.revision, declared, session.caller.is_app]
        session.id = self._sealer.seal(fields, _associated_data(session.caller))
        return session.id

    def _find_local(self, caller: Caller, session_id: str) -> ReplicatedSession | None:
        found = self.find(caller, session_id)
        return found if isinstance(found, ReplicatedSession) else None

    def _restore_from_id(self, caller: Caller, session_id: str) -> ReplicatedSession | None:
        if (fields := self._sealer.unseal(session_id, _associated_data(caller))) is None or fields[0] <= clock.time():
            return None
        params = {"protocolVersion": fields[1], "capabilities": fields[2]}
        is_app = caller.is_app or any(fields[3:])
        session = self.create(caller._replace(is_app=is_app), {"params": params})
        session.id, session.expires_at, session.is_stale = session_id, fields[0], True
        self.add(session, session_id)
        return session

    async def _handle_replica_message(self, payload: list[Any], notify: Notify) -> Any:
        encoded_caller, session_id, verb, content = payload
        sender = decode_caller(encoded_caller)
        # A cancellation waits for the state to be read, as its request may be doing, so that it cannot overtake that.
        if verb == "serve" or (verb == "take" and self.find(sender, session_id)):
            try:
                session = await self.resume(sender, session_id)
            except HttpError as error:
                raise RpcError.relayed(error.body["error"]) from None
            if session is None:
                raise RpcError(INTERNAL_ERROR, "The session has ended.")
        else:
            session = self._find_local(sender, session_id)
        return session and await session.handle_replica_message(verb, content, notify)

    def _on_bus_gap(self) -> None:
        sessions = [session for session in self if isinstance(session, ReplicatedSession)]
        for session in sessions:
            session.is_stale = True
        self._rpc.background.spawn(_resync_all([session for session in sessions if session.is_busy]))


async def _resync_all(sessions: list[ReplicatedSession]) -> None:
    for session in sessions:
        await session.resync()


def _associated_data(caller: Caller) -> bytes:
    return canonical([caller.principal.user, caller.principal.client, caller.endpoint])
