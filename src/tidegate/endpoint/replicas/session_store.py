"""The session store of one replica."""

from contextlib import nullcontext
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Caller, Notify
from tidegate.core.errors import UserError
from tidegate.core.net.request import HttpError, unavailable_error
from tidegate.core.wire import capabilities
from tidegate.core.wire.codec import Object, canonical
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.endpoint.replicas.affinity import Affinity
from tidegate.endpoint.replicas.codec import decode_caller
from tidegate.endpoint.replicas.session import SESSION_TOPIC, TASKS_TOPIC
from tidegate.endpoint.replicas.session_state import SESSION_TTL_SECONDS, STATE_UNAVAILABLE
from tidegate.endpoint.replicas.sticky_session import HOME_VERBS, StickySession
from tidegate.endpoint.session.session import Session, SessionStore
from tidegate.endpoint.state import EndpointState
from tidegate.endpoint.tasks.session import list_tasks
from tidegate.store.secret import Secret


class ReplicatedSessionStore(SessionStore):
    """A `SessionStore` whose ids hold, encrypted, what `initialize` settled, so that any replica can resume them."""

    def __init__(self, state: EndpointState, affinity: Affinity, secret: Secret) -> None:
        super().__init__(state)
        self._affinity = affinity
        rpc = self._rpc = affinity.rpc
        self._sealer = secret.sealer_for("session id 1")
        rpc.handlers[SESSION_TOPIC] = self._handle_replica_message
        rpc.handlers[TASKS_TOPIC] = self._list_tasks
        rpc.bus.on_gap.append(self._on_bus_gap)

    def create(self, caller: Caller, initialize: Object) -> StickySession:
        session = StickySession(self._state, caller, initialize, self._rpc, self._affinity.store)
        session.affinity = self._affinity
        return session

    async def resume(self, caller: Caller, session_id: str) -> StickySession | None:
        if (session := self._find_local(caller, session_id) or self._restore_from_id(caller, session_id)) is None:
            return None
        try:
            await session.refresh_state()
        except UserError:
            raise unavailable_error(STATE_UNAVAILABLE) from None
        return None if session.has_ended else session

    async def delete(self, session: Session, session_id: str) -> None:
        assert isinstance(session, StickySession)
        try:
            await session.delete()
        except UserError:
            raise unavailable_error(STATE_UNAVAILABLE) from None

    def _assign_id(self, session: Session) -> str:
        assert isinstance(session, StickySession)
        session.expires_at = int(clock.time() + SESSION_TTL_SECONDS)
        declared = capabilities.parsed(session.caller.traits.capabilities)
        # The last field marks an id with affinity. It is false, as older versions take any true one for `is_app`.
        fields = [session.expires_at, session.revision, declared, session.caller.is_app, False]
        session.id = self._sealer.seal(fields, _associated_data(session.caller))
        session.home.is_stale = False
        return session.id

    def _find_local(self, caller: Caller, session_id: str) -> StickySession | None:
        found = self.find(caller, session_id)
        return found if isinstance(found, StickySession) else None

    def _restore_from_id(self, caller: Caller, session_id: str) -> StickySession | None:
        if (fields := self._sealer.unseal(session_id, _associated_data(caller))) is None or fields[0] <= clock.time():
            return None
        params = {"protocolVersion": fields[1], "capabilities": fields[2]}
        is_app = caller.is_app or any(fields[3:])
        session = self.create(caller._replace(is_app=is_app), {"params": params})
        session.id, session.expires_at, session.is_stale = session_id, fields[0], True
        session.home.has_untracked_state = not fields[4:]
        self.add(session, session_id)
        return session

    async def _handle_replica_message(self, payload: list[Any], notify: Notify) -> Any:
        encoded_caller, session_id, verb, content = payload
        if verb in HOME_VERBS and self._affinity.peers.is_stopping:
            return None
        with self._affinity.forwarded_call() if verb in HOME_VERBS else nullcontext():
            session = await self._session_for(decode_caller(encoded_caller), session_id, verb)
            return session and await session.handle_replica_message(verb, content, notify)

    async def _session_for(self, sender: Caller, session_id: str, verb: str) -> StickySession | None:
        # A cancellation waits for the state to be read, as its request may be doing, so that it cannot overtake that.
        if verb in ("serve", *HOME_VERBS) or (verb == "take" and self.find(sender, session_id)):
            try:
                session = await self.resume(sender, session_id)
            except HttpError as error:
                raise RpcError.relayed(error.body["error"]) from None
            if session is None:
                raise RpcError(INTERNAL_ERROR, "The session has ended.")
            return session
        return self._find_local(sender, session_id)

    async def _list_tasks(self, asker: list[Any], notify: Notify) -> list[Object]:
        caller, conversation_id = asker
        return await list_tasks(self._state.task_registry, decode_caller(caller), conversation_id)

    def _on_bus_gap(self) -> None:
        sessions = [session for session in self if isinstance(session, StickySession)]
        for session in sessions:
            session.on_bus_gap()
        self._rpc.background.spawn(_resync_all([session for session in sessions if session.is_busy]))


async def _resync_all(sessions: list[StickySession]) -> None:
    for session in sessions:
        await session.resync()


def _associated_data(caller: Caller) -> bytes:
    return canonical([caller.principal.user, caller.principal.client, caller.endpoint])
