"""What the servers behind an endpoint offer, all together."""

import asyncio

from tidegate.catalog import naming
from tidegate.catalog.kinds import Kind
from tidegate.core.call import Call, Caller
from tidegate.pipeline.router import Router
from tidegate.upstream.server import Server
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, RpcError

LISTS = {kind.method: kind for kind in Kind}


class Overview:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def describe(self, caller: Caller) -> Object:
        """The capabilities and instructions with which the endpoint greets a client."""
        servers = self._router.servers_of(caller)
        await asyncio.gather(*(server.greeted() for server in servers))
        # Whatever is up now, any kind of list may fill later in the client's session.
        capabilities: Object = {kind.capability: {"listChanged": True} for kind in Kind}
        description: Object = {"capabilities": capabilities | {"completions": {}}}
        speakers = [server for server in servers if server.instructions]
        if len(servers) == 1 and speakers and (caller.server or not servers[0].config.prefix):
            description["instructions"] = servers[0].instructions
        elif speakers:
            description["instructions"] = "\n\n".join(map(_instructions, speakers))
        return description

    async def list(self, call: Call) -> Object:
        if call.params.get("cursor"):
            raise RpcError(INVALID_PARAMS, "Unknown cursor: the whole list is on the first page.")
        caller, kind = call.caller, LISTS[call.method]
        servers = self._router.servers_of(caller)
        shelves = await asyncio.gather(*(server.shelf(caller, kind) for server in servers))
        if caller.server:
            listed = [item.definition for item in shelves[0].by_name.values()]
            return {"resultType": "complete", kind.value: listed}
        owners: dict[str, Server] = {}
        merged: dict[str, Object] = {}
        for server, shelf in zip(servers, shelves, strict=True):
            for name, item in shelf.by_public_name.items():
                if name not in owners or self._comes_first(kind, name, server, owners[name]):
                    owners[name], merged[name] = server, item.public_definition
        return {"resultType": "complete", kind.value: list(merged.values())}

    def _comes_first(self, kind: Kind, name: str, server: Server, other: Server) -> bool:
        rivals = (one for one in self._router.claimants(kind, name) if one in (server, other))
        return next(rivals, other) is server


def _instructions(server: Server) -> str:
    prefix = server.config.prefix
    names = f" (names begin with `{naming.stems(prefix)[0]}{naming.SEPARATOR}`)" if prefix else ""
    return f"# Server `{server.name}`{names}\n\n{server.instructions}"
