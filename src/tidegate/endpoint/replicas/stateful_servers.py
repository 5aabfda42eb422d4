"""Works out which servers a request may reach, and which of those keep state, before any of them is called."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from weakref import WeakSet

from tidegate.catalog.kinds import ListKind
from tidegate.core.builtin_names import CALL_TOOLS, MAX_CALLS
from tidegate.core.call import Caller
from tidegate.core.wire.codec import Object, value_at
from tidegate.pipeline.router import Router
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.upstream import Upstream

_CONNECT_TIMEOUT = 3.0


class StatefulServers:
    """Knows the servers that keep state: every local process, and each remote server that opens sessions."""

    def __init__(self) -> None:
        self._with_sessions: WeakSet[Upstream] = WeakSet()

    async def among(self, servers: Sequence[Upstream], caller: Caller) -> list[str]:
        """Return the names of those that keep state. One that cannot be asked just now counts among them."""
        return [server.name for server in servers if await self._keeps_state(server, caller)]

    async def _keeps_state(self, server: Upstream, caller: Caller) -> bool:
        if server.connector.owns_process or server in self._with_sessions:
            return True
        with suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                instance = await server.for_caller(caller).pool.acquire(caller)
                if not (await instance.get_connection()).transport.has_session:
                    return False
            self._with_sessions.add(server)
        return True


def servers_named(router: Router, caller: Caller, method: str, params: Object) -> list[Upstream]:
    """Return the caller's servers that may own the tools, the prompt or the resource that a request names."""
    allowed = router.servers_for(caller)
    found: list[Upstream] = []
    for kind, name in _names(caller, method, params):
        if type(name) is not str:
            continue
        candidates = (
            allowed if caller.server else [s for s in router.candidate_servers(caller, kind, name) if s in allowed]
        )
        known = [s for s in candidates if name in s.for_caller(caller).catalogs.cached(caller, kind).by_public_name]
        found += known or candidates
    return list(dict.fromkeys(found))


def _names(caller: Caller, method: str, params: Object) -> Iterator[tuple[ListKind, object]]:
    if method == "tools/call" and caller.uses_search and params.get("name") == CALL_TOOLS:
        calls = value_at(params, ("arguments", "calls"))
        for call in calls[:MAX_CALLS] if type(calls) is list else ():
            yield ListKind.TOOLS, value_at(call, ("name",))
    elif method == "tools/call":
        yield ListKind.TOOLS, params.get("name")
    else:
        target = params.get("ref") if method == "completion/complete" else params
        yield ListKind.PROMPTS, value_at(target, ("name",))
        yield ListKind.RESOURCES, value_at(target, ("uri",))
