"""What the servers behind an endpoint offer, all together."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from tidegate.catalog import naming
from tidegate.catalog.kinds import Kind
from tidegate.catalog.pins.sighting import PINNED_KINDS
from tidegate.catalog.schema.surrogates import without_half_pairs
from tidegate.catalog.shelf import Item, Shelf
from tidegate.core.call import Call, Caller, Exposure
from tidegate.core.text import shortened
from tidegate.guards.access import Access
from tidegate.outbound.filters import Outbound
from tidegate.outbound.taint import UNTRUSTED, Exposer
from tidegate.pipeline import connecting
from tidegate.pipeline.output.cap import READ_MORE
from tidegate.pipeline.router import Router
from tidegate.upstream.server import Server
from tidegate.wire.capabilities import APPS
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

LISTS = {kind.method: kind for kind in Kind}
OWN_TOOLS = (READ_MORE["name"], connecting.CONNECT)
SEARCH_INSTRUCTIONS = "Find tools with `search_tools`, then run them with `call_tools`."
MAX_MERGED_INSTRUCTIONS = 20_000
"""Characters from each server, so that one cannot fill the context of every client's model."""


class Overview:
    def __init__(self, router: Router, access: Access, exposer: Exposer) -> None:
        self._exposer = exposer
        self._access = access
        self._router = router

    async def describe(self, caller: Caller) -> Object:
        """The capabilities and instructions with which the endpoint greets a client."""
        servers = [server.of(caller) for server in self._router.servers_of(caller)]
        await asyncio.gather(*(server.greeted() for server in servers))
        # Whatever is up now, any kind of list may fill later in the client's session.
        capabilities: Object = {kind.capability: {"listChanged": True} for kind in Kind}
        capabilities["resources"]["subscribe"] = True
        for server in servers:
            if type(extensions := server.offers.get("extensions")) is dict and APPS in extensions:
                settings = server.output.chain.filtered(Outbound.DEFINITION, extensions[APPS])
                capabilities["extensions"] = {APPS: settings if type(settings) is dict else {}}
        description: Object = {"capabilities": capabilities | {"completions": {}, "logging": {}}}
        if caller.searches:  # Those of a server come with its tools.
            return description | {"instructions": SEARCH_INSTRUCTIONS}
        spoken = {
            server: said for server in servers if (said := server.instructions(caller.traits)).raw
        }
        for server in [server for server in spoken if spoken[server].findings]:
            await self.taint_with_flagged(caller, server.name)
        if len(servers) == 1 and spoken and (caller.server or not servers[0].config.prefix):
            description["instructions"] = spoken[servers[0]].raw
        elif spoken:
            merged = (_instructions(server, said.raw) for server, said in spoken.items())
            description["instructions"] = "\n\n".join(merged)
        # Half a surrogate pair from one server would fail the Python SDK's whole greeting.
        readable: Object = without_half_pairs(description)
        return readable

    async def list(self, call: Call) -> Object:
        if call.method not in LISTS:
            raise RpcError(METHOD_NOT_FOUND, f"Unknown method: {shortened(call.method, 100)}")
        refuse_cursor(call)
        caller, kind = call.caller, LISTS[call.method]
        shelves = await self.shelves(caller, kind)
        fresh_for = min((one.of(caller).fresh_for(caller, kind) for one in shelves), default=0)
        result: Object = {"resultType": "complete", "ttlMs": int(fresh_for * 1000)}
        is_shown = self._filter_for(caller)
        for server, shelf in shelves.items():
            if any(map(is_shown, shelf.flagged)):
                await self.taint_with_flagged(caller, server.name)
            if kind not in PINNED_KINDS and any(map(is_shown, shelf.by_name.values())):
                await self._exposer.taint_or_fail(caller.principal, server.output.exposure(kind))
        if caller.server:
            items = (one for shelf in shelves.values() for one in shelf.by_name.values())
            listed = [one.definition for one in items if is_shown(one)]
        else:
            listed = [item.public_definition for item in self.merged(caller, kind, shelves)]
        if kind is Kind.TOOLS:
            listed = [tool for tool in listed if tool["name"] not in OWN_TOOLS]
            listed += [READ_MORE] * bool(listed) + connecting.definition([*shelves], caller)
        return result | {kind.value: listed}

    async def shelves(self, caller: Caller, kind: Kind) -> dict[Server, Shelf]:
        servers = self._router.servers_of(caller)
        found = await asyncio.gather(*(one.of(caller).shelf(caller, kind) for one in servers))
        return dict(zip(servers, found, strict=True))

    def merged(self, caller: Caller, kind: Kind, shelves: Mapping[Server, Shelf]) -> Sequence[Item]:
        """What exists for the caller, each public name once."""
        is_shown = self._filter_for(caller)
        return [
            item
            for server, shelf in shelves.items()
            for name, item in shelf.by_public_name.items()
            if self._owner(kind, name, shelves, is_shown) is server
        ]

    async def taint_with_flagged(self, caller: Caller, server: str) -> None:
        exposure = Exposure(server, "server:flagged descriptions", UNTRUSTED)
        await self._exposer.taint_or_fail(caller.principal, exposure)

    def _filter_for(self, caller: Caller) -> Callable[[Item], bool]:
        is_open = self._access.is_unrestricted(caller)
        return lambda item: is_open or self._access.sees(caller, item.subject)

    def _owner(
        self,
        kind: Kind,
        name: str,
        shelves: Mapping[Server, Shelf],
        is_shown: Callable[[Item], bool],
    ) -> Server | None:
        """The server that a request for this name would reach."""
        for server in self._router.claimants(kind, name):
            item = shelves[server].by_public_name.get(name) if server in shelves else None
            if item and is_shown(item):
                return server
        return None


def refuse_cursor(call: Call) -> None:
    if call.params.get("cursor"):
        raise RpcError(INVALID_PARAMS, "Unknown cursor: the whole list is on the first page.")


def _instructions(server: Server, said: str) -> str:
    prefix = server.config.prefix
    names = f" (names begin with `{naming.stems(prefix)[0]}{naming.SEPARATOR}`)" if prefix else ""
    text = shortened(said, MAX_MERGED_INSTRUCTIONS)
    return f"# Server `{server.name}`{names}\n\n{text}"
