"""Sessions whose ids are sealed and say all that `initialize` did, so any replica can go on."""

import time
from typing import Any

from tidegate.core.call import Caller, Notify
from tidegate.core.errors import UserError
from tidegate.endpoint.front import Front
from tidegate.endpoint.http.request import HttpError, unavailable
from tidegate.endpoint.http.sessions import Sessions
from tidegate.endpoint.legacy import Session
from tidegate.endpoint.replicas.letters import unpacked
from tidegate.endpoint.replicas.session import LIFETIME, TASKS_TOPIC, TOPIC, SharedSession
from tidegate.endpoint.tasks.legacy import listed
from tidegate.store.secret import Secret
from tidegate.store.session_notes import SessionNotes
from tidegate.store.shared.peers import Peers
from tidegate.wire import capabilities
from tidegate.wire.codec import Object, canonical
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RpcError

_NO_NOTES = "The session's notes are out of reach just now. Nothing was done. Try again."


class SharedSessions(Sessions):
    def __init__(self, front: Front, peers: Peers, notes: SessionNotes, secret: Secret) -> None:
        super().__init__(front)
        self._peers = peers
        self._notes = notes
        self._box = secret.box_for("session id 1")
        peers.handlers[TOPIC] = self._take_letter
        peers.handlers[TASKS_TOPIC] = lambda caller, _: listed(front.jobs, unpacked(caller))
        peers.post.on_gap.append(self._take_gap)

    def begin(self, origin: Caller, initialize: Object) -> SharedSession:
        return SharedSession(self._front, origin, initialize, self._peers, self._notes)

    async def resume(self, origin: Caller, session_id: str) -> SharedSession | None:
        if (session := self._copy_of(origin, session_id) or self._meet(origin, session_id)) is None:
            return None
        try:
            await session.catch_up()
        except UserError:
            raise unavailable(_NO_NOTES) from None
        return None if session.is_over else session

    async def delete(self, session: Session, session_id: str) -> None:
        assert isinstance(session, SharedSession)
        try:
            await session.delete()
        except UserError:
            raise unavailable(_NO_NOTES) from None

    def _name(self, session: Session) -> str:
        assert isinstance(session, SharedSession)
        session.expires_at = int(time.time() + LIFETIME)
        declared = capabilities.parsed(session.caller.traits.capabilities)
        said = [session.expires_at, session.revision, declared, session.caller.is_app]
        session.id = self._box.seal(said, _owner(session.caller))
        return session.id

    def _copy_of(self, origin: Caller, session_id: str) -> SharedSession | None:
        found = self.find(origin, session_id)
        return found if isinstance(found, SharedSession) else None

    def _meet(self, origin: Caller, session_id: str) -> SharedSession | None:
        if (said := self._box.open(session_id, _owner(origin))) is None or said[0] <= time.time():
            return None
        params = {"protocolVersion": said[1], "capabilities": said[2]}
        is_app = origin.is_app or any(said[3:])
        session = self.begin(origin._replace(is_app=is_app), {"params": params})
        session.id, session.expires_at, session.is_stale = session_id, said[0], True
        self.add(session, session_id)
        return session

    async def _take_letter(self, letter: list[Any], notify: Notify) -> Any:
        caller, session_id, what, content = letter
        origin = unpacked(caller)
        # A cancellation waits, as its request may still be doing, for the notes to be read.
        if what == "serve" or (what == "take" and self.find(origin, session_id)):
            try:
                session = await self.resume(origin, session_id)
            except HttpError as error:
                raise RpcError.relayed(error.body["error"]) from None
            if session is None:
                raise RpcError(INTERNAL_ERROR, "The session has ended.")
        else:
            session = self._copy_of(origin, session_id)
        return session and await session.hear(what, content, notify)

    def _take_gap(self) -> None:
        sessions = [one for one in self if isinstance(one, SharedSession)]
        for session in sessions:
            session.is_stale = True
        self._peers.background.spawn(_follow_notes([one for one in sessions if one.is_busy]))


async def _follow_notes(sessions: list[SharedSession]) -> None:
    for session in sessions:
        await session.follow_notes()


def _owner(caller: Caller) -> bytes:
    return canonical([caller.principal.user, caller.principal.client, caller.endpoint])
