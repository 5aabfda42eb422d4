"""Session affinity: a client's calls to servers that keep state all run at one replica, which is its home.

The first replica to get such a call becomes the home. The home, and each server that it calls, are stored in SQL before
the call is sent. A replica that takes over from a lost home therefore knows which servers have lost their state.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tidegate.core import clock
from tidegate.core.call import Caller
from tidegate.core.errors import UserError
from tidegate.core.session import Window
from tidegate.core.verdict import MAY_HAVE_RUN, CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.endpoint.replicas.peers import Peers
from tidegate.endpoint.replicas.session_state import SESSION_TTL_SECONDS, STATE_UNAVAILABLE, SessionStateStore
from tidegate.endpoint.replicas.stateful_servers import StatefulServers, servers_named
from tidegate.pipeline.forward import SUBSCRIBE
from tidegate.pipeline.listing import LIST_METHODS
from tidegate.pipeline.output.notes import READ_MORE_NAME
from tidegate.pipeline.pipeline import CALL_METHODS, Pipeline
from tidegate.store.cluster.rpc import ReplicaRpc, ReplicaUnreachable

SendHome = Callable[[str, list[str]], Awaitable[Any]]
"""Sends a request to a replica, with the stateful servers that it may reach.

The reply is None if that replica is not the home, and has done nothing.
"""

_METHODS = frozenset({*CALL_METHODS, *LIST_METHODS, SUBSCRIBE})
_MAX_ATTEMPTS = 3
_RENEWAL_SECONDS = 24 * 3600
_LOST = "the gateway's replica that ran it has gone"
_UNREACHABLE = "The gateway's replica that has your servers' state cannot be reached."
_NOT_MADE = Deny(Reason.SERVER_UNAVAILABLE, f"{_UNREACHABLE} The call was not made. Retry in 1 s.", retry_after=1)
_NO_ANSWER = Deny(Reason.SERVER_UNAVAILABLE, f"{_UNREACHABLE} {MAY_HAVE_RUN}", may_have_run=True)


class Affinity:
    """What the homes of all clients share at one replica."""

    def __init__(self, pipeline: Pipeline, rpc: ReplicaRpc, store: SessionStateStore) -> None:
        self.pipeline, self.rpc, self.store = pipeline, rpc, store
        self.peers = Peers(rpc)
        self.stateful_servers = StatefulServers()
        self.has_been_home = False
        self.forwarded_calls = 0

    @contextmanager
    def forwarded_call(self) -> Iterator[None]:
        """Count a request that another replica has sent home, so that a shutdown waits for it."""
        self.forwarded_calls += 1
        try:
            yield
        except UserError:
            raise RpcError(INTERNAL_ERROR, STATE_UNAVAILABLE) from None
        finally:
            self.forwarded_calls -= 1


class Home:
    """One replica's view of where a client's home is. Its methods raise `UserError` if the database cannot be used."""

    def __init__(
        self,
        affinity: Affinity,
        key: str,
        caller: Caller,
        on_moved: Callable[[str | None], None] = lambda before: None,
        on_claimed: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self.replica: str | None = None
        self.is_stale = True
        self.has_untracked_state = False
        """Whether the session began at a version without affinity, so that any server may have had its state."""
        self._affinity, self._key, self._caller = affinity, f"home {key}", caller
        self._on_moved, self._on_claimed = on_moved, on_claimed
        self._called_servers: frozenset[str] = frozenset()
        self._lock = asyncio.Lock()
        self._read_generation: object = None
        self._renew_at = 0.0

    @property
    def is_here(self) -> bool:
        return self.replica == self._affinity.rpc.id

    @property
    def elsewhere(self) -> str | None:
        return None if self.is_here else self.replica

    async def route(self, caller: Caller, method: str, params: Object, send: SendHome) -> Any:
        """Return the home's reply to a request, or None if the request is to run here.

        Raises `CallDenied` if the home cannot be reached. A list is then made here instead.
        """
        # A window reaches only the replica at whose private socket it was opened.
        if method not in _METHODS or params.get("name") == READ_MORE_NAME or isinstance(caller.session, Window):
            return None
        named = servers_named(self._affinity.pipeline.snapshot.router, caller, method, params)
        servers = await self._affinity.stateful_servers.among(named, caller)
        if named and not servers:
            return None
        try:
            return await self._send(servers, send)
        except (ReplicaUnreachable, UserError) as error:
            if method in LIST_METHODS:
                return None
            is_sent = isinstance(error, ReplicaUnreachable) and error.may_have_received
            raise CallDenied(_NO_ANSWER if is_sent else _NOT_MADE) from None

    async def confirm(self, servers: list[str]) -> bool:
        """Store that these servers are about to be called, and return whether this replica is the home."""

        def add_servers(state: Object) -> Object:
            is_here = state.get("home") == self._affinity.rpc.id
            return {"servers": sorted({*state["servers"], *servers})} if is_here else {}

        if not self._called_servers.issuperset(servers) or clock.time() > self._renew_at:
            await self._store(add_servers)
        else:
            # A home that was frozen or cut off may have been replaced, and no message has told it.
            self.is_stale |= not self.is_here or self._affinity.store.generation() != self._read_generation
            await self.refresh()
        return self.is_here

    async def refresh(self) -> None:
        """Reread the stored home if it may have changed."""
        async with self._lock:
            if self.is_stale or not self._affinity.rpc.bus.is_connected:
                self.is_stale, self._read_generation = False, self._affinity.store.generation()
                try:
                    # Shielded, because cancelling a query costs its database connection.
                    self._apply(await asyncio.shield(self._affinity.store.get(self._key)))
                except BaseException:
                    self.is_stale = True
                    raise

    async def replace_if_gone(self, replica: str) -> None:
        """Find out where the home is after `replica` has not served as it, and take over if that one is gone."""
        self.is_stale = True
        await self.refresh()
        if self.replica == replica and await self._affinity.peers.is_gone(replica) and self.replica == replica:
            await asyncio.shield(self._claim(replacing=replica))

    async def _send(self, servers: list[str], send: SendHome) -> Any:
        """Try the home until one takes the request. A request that may have arrived is never sent again."""
        await self.refresh()
        for _ in range(_MAX_ATTEMPTS):
            if self.replica is None:
                if not servers:  # A list, say, which no state has changed yet.
                    return None
                await asyncio.shield(self._claim(replacing=None))
            if self.is_here and await self.confirm(servers):
                return None
            if not (replica := self.elsewhere):
                continue
            try:
                if replica not in self._affinity.peers.stopping and (reply := await send(replica, servers)) is not None:
                    return reply
            except ReplicaUnreachable as error:
                if error.may_have_received:
                    with suppress(UserError):
                        await self.replace_if_gone(replica)
                    raise
            await self.replace_if_gone(replica)
        raise ReplicaUnreachable(may_have_received=False)

    async def _claim(self, replacing: str | None) -> None:
        """Become the home, unless another replica was quicker."""
        router = self._affinity.pipeline.snapshot.router
        untracked = [server.name for server in router.servers_for(self._caller)] if self.has_untracked_state else []

        def claim(state: Object) -> Object:
            is_free = state.get("home") == replacing
            return {"home": self._affinity.rpc.id, "servers": state.get("servers", untracked)} if is_free else {}

        # An urgent write changes every replica's generation, which is how a home that only seemed gone finds out.
        await self._store(claim, is_urgent=replacing is not None)
        if self.is_here and self._on_claimed:
            await self._on_claimed()

    async def _store(self, change: Callable[[Object], Object], *, is_urgent: bool = False) -> None:
        async with self._lock:
            now, store = clock.time(), self._affinity.store
            self.is_stale, self._read_generation = True, store.generation()
            expires_at = now + _RENEWAL_SECONDS + SESSION_TTL_SECONDS
            state = await asyncio.shield(store.update(self._key, change, expires_at, is_urgent=is_urgent))
            self.is_stale, self._renew_at = False, now + _RENEWAL_SECONDS
            self._apply(state)

    def _apply(self, state: Object) -> None:
        before, self.replica = self.replica, state.get("home")
        self._called_servers = frozenset(state.get("servers", ()))
        if self.replica == before:
            return
        if self.is_here:
            assert self._caller.session
            self._affinity.has_been_home = True
            for server in self._called_servers:
                self._caller.session.lose_state(server, _LOST)
        self._on_moved(before)
