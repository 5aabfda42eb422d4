"""The sessions of legacy clients. Many never say goodbye, so sessions are cheap and expire."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator

from tidegate.core.call import Caller
from tidegate.core.net.request import HttpError
from tidegate.core.principal import Principal
from tidegate.core.wire.codec import Object
from tidegate.endpoint.session.session import Session
from tidegate.endpoint.state import EndpointState

MAX_SESSIONS_PER_PRINCIPAL = 2_000
IDLE_SECONDS = 24 * 3600
SUBSCRIPTION_IDLE_SECONDS = 1800
"""After this long with no stream, a session's subscriptions no longer keep a server running."""


class SessionStore:
    def __init__(self, endpoint_state: EndpointState) -> None:
        self._endpoint_state = endpoint_state
        # Least recently used first, each with the time of that use.
        self._by_principal: dict[Principal, OrderedDict[str, tuple[Session, float]]] = {}

    def __iter__(self) -> Iterator[Session]:
        return (session for owned in self._by_principal.values() for session, _ in owned.values())

    def create(self, caller: Caller, initialize: Object) -> Session:
        return Session(self._endpoint_state, caller, initialize)

    async def resume(self, caller: Caller, session_id: str) -> Session | None:
        return self.find(caller, session_id)

    async def delete(self, session: Session, session_id: str) -> None:
        self.end(session.caller.principal, session_id)

    def add(self, session: Session, session_id: str | None = None) -> str:
        owned = self._by_principal.setdefault(session.caller.principal, OrderedDict())
        if len(owned) >= MAX_SESSIONS_PER_PRINCIPAL:
            idle = next((key for key, (old, _) in owned.items() if not old.is_busy), None)
            if idle is None:
                raise HttpError(429, f"All {len(owned)} of your sessions are in use. End some.")
            owned.pop(idle)[0].end()
        session_id = session_id or self._assign_id(session)
        owned[session_id] = session, time.monotonic()
        return session_id

    def find(self, caller: Caller, session_id: str) -> Session | None:
        """Someone else's session is no more to be found than one that never was."""
        owned = self._by_principal.get(caller.principal)
        found = owned and owned.get(session_id)
        if not owned or not found or found[0].caller.endpoint != caller.endpoint:
            return None
        owned[session_id] = found[0], time.monotonic()
        owned.move_to_end(session_id)
        return found[0]

    def end(self, principal: Principal, session_id: str) -> None:
        self._by_principal[principal].pop(session_id)[0].end()

    def end_where(self, predicate: Callable[[Caller], bool], reason: str) -> None:
        for owned in self._by_principal.values():
            for session_id in [key for key, (one, _) in owned.items() if predicate(one.caller)]:
                owned.pop(session_id)[0].end(reason)

    def expire(self) -> None:
        now = time.monotonic()
        for principal, owned in list(self._by_principal.items()):
            for session_id, (session, used_at) in list(owned.items()):
                if used_at > now - SUBSCRIPTION_IDLE_SECONDS:
                    break
                if session.is_busy:
                    self.find(session.caller, session_id)
                elif used_at > now - IDLE_SECONDS:
                    session.drop_subscriptions()
                else:
                    self.end(principal, session_id)
            if not owned:
                del self._by_principal[principal]

    def _assign_id(self, session: Session) -> str:
        return secrets.token_urlsafe(24)
