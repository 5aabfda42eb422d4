"""Tells whether another replica is still serving, and tells the others when this one stops."""

import asyncio

from tidegate.core.call import Notify
from tidegate.core.lru import lru_put
from tidegate.store.cluster.rpc import ReplicaRpc, ReplicaUnreachable

_IS_SERVING_TOPIC = "is serving"
_PROBE_TIMEOUT = 2.0
_PROBES, _PROBE_INTERVAL = 6, 0.25
"""A replica that has lost its connection to the cache looks gone, so it gets this long to come back."""
_MAX_REMEMBERED = 1_000


class Peers:
    """The other replicas, as far as this one can see them."""

    def __init__(self, rpc: ReplicaRpc) -> None:
        self.is_stopping = False
        """Whether this replica is."""
        self.stopping: dict[str, None] = {}
        """The replicas that have said that they are stopping. A request to one could arrive as it exits."""
        self._rpc = rpc
        rpc.handlers[_IS_SERVING_TOPIC] = self._handle_is_serving

    async def announce_stop(self) -> bool:
        """Tell the others that this replica is stopping, and return whether any of them is still serving."""
        return bool(await self._rpc.request_all(_IS_SERVING_TOPIC, self._rpc.id))

    async def is_gone(self, replica: str) -> bool:
        """Whether a replica is stopping, dead or frozen. While the cache is at fault, none counts as gone."""
        for _ in range(0 if replica in self.stopping else _PROBES):
            try:
                async with asyncio.timeout(_PROBE_TIMEOUT):
                    return not await self._rpc.request(replica, _IS_SERVING_TOPIC, None)
            except TimeoutError:
                return self._rpc.bus.is_healthy
            except ReplicaUnreachable as error:
                if not error.is_gone:
                    return False
            await asyncio.sleep(_PROBE_INTERVAL)
        return True

    async def _handle_is_serving(self, stopping: str | None, notify: Notify) -> bool | None:
        if stopping:
            lru_put(self.stopping, stopping, None, _MAX_REMEMBERED)
        return None if self.is_stopping else True
