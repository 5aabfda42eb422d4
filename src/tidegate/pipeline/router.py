"""From the name or URI in a request to the server that it belongs to."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tidegate.catalog import naming, uris
from tidegate.catalog.kinds import Kind
from tidegate.catalog.shelf import Item
from tidegate.core.call import Call, Caller
from tidegate.core.text import shortened
from tidegate.pipeline.refusals import Failed, failure
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.server import Server
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, RpcError


@dataclass(slots=True)
class Target:
    server: Server
    params: Object
    """With the server's own names in them."""
    item: Item | None = None
    uri_label: str = ""
    """What URIs in the result are to be labelled with, if anything."""


class Router:
    def __init__(self, servers: Mapping[str, Server]) -> None:
        self._servers = servers
        self._all = list(servers.values())
        self._bare = [server for server in self._all if not server.config.prefix]
        self._by_label = {server.uri_label: server for server in self._all if server.uri_label}
        self._by_alias = {
            tool.alias: server
            for server in self._all
            for tool in server.config.tools.values()
            if tool.alias
        }
        self._by_stem: dict[str, list[Server]] = {}
        for server in self._by_label.values():
            for stem in set(naming.stems_within(server.config.prefix, server.max_name)):
                self._by_stem.setdefault(stem, []).append(server)
        # A stem that was cut short may be another's whole prefix. The file's order decides nothing.
        for stem, sharers in self._by_stem.items():
            sharers.sort(key=lambda server: (server.config.prefix != stem, server.name))
            sharers += self._bare

    def servers_of(self, caller: Caller) -> Sequence[Server]:
        return self._all if caller.server is None else [self._servers[caller.server]]

    def claimants(self, kind: Kind, name: str) -> list[Server]:
        """The servers that a public name could belong to. The first that lists it has it."""
        if kind is Kind.RESOURCES or kind is Kind.TEMPLATES:
            label, _ = uris.split_uri(name) or ("", name)
            return [*self._bare, self._by_label[label]] if label in self._by_label else self._bare
        if kind is Kind.TOOLS and name in self._by_alias:
            return [self._by_alias[name]]
        return self._by_stem.get(name.partition(naming.SEPARATOR)[0], self._bare)

    async def resolve(self, call: Call) -> Target:
        match call.method:
            case "tools/call":
                return await self._named(call.caller, Kind.TOOLS, call.params)
            case "prompts/get":
                return await self._named(call.caller, Kind.PROMPTS, call.params)
            case "resources/read":
                return await self.resource(call.caller, call.params)
            case "completion/complete":
                return await self._completed(call.caller, call.params)
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Unknown method: {shortened(call.method, 100)}")

    async def resource(self, caller: Caller, params: Object) -> Target:
        uri = _text(params, "uri")
        if caller.server is not None:
            return Target(self._servers[caller.server], params)
        label, original = uris.split_uri(uri) or ("", uri)
        if label in self._by_label and not await _listing(uri, caller, self._bare, exactly=True):
            return Target(self._by_label[label], params | {"uri": original}, uri_label=label)
        # A URI that a model met in a text has no label. It will do while only one server has it.
        owners = await _listing(uri, caller, self._bare)
        if not owners and len(owners := await _listing(uri, caller, self._all)) > 1:
            choices = ", ".join(uris.public_uri(owner.uri_label, uri) for owner in owners)
            raise RpcError(INVALID_PARAMS, f"Several servers have that URI. Use one of: {choices}")
        owners = owners or [server for server in self._bare if _has_resources(server)]
        if not owners:
            raise RpcError(jsonrpc.RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})
        return Target(owners[0], params)

    async def _named(self, caller: Caller, kind: Kind, params: Object) -> Target:
        name = _text(params, "name")
        arguments = params.get("arguments")
        if arguments is not None and type(arguments) is not dict:
            raise RpcError(INVALID_PARAMS, "params.arguments must be an object.")
        servers = self.servers_of(caller) if caller.server else self.claimants(kind, name)
        if len(servers) > 1:
            # To ask a server is to start it, so those known to have the name come alone.
            known = [s for s in servers if name in s.shelf_at_hand(caller, kind).by_public_name]
            servers = known or servers
        failed = None
        for server in servers:
            try:
                item = await server.find(caller, kind, name)
            except UpstreamError as error:
                failed = failed or Failed(failure(server, error))
                continue
            if item:
                has_labels = caller.server is None and _has_resources(server)
                label = server.uri_label if has_labels else ""
                return Target(server, params | {"name": item.name}, item, label)
        raise failed or RpcError(INVALID_PARAMS, f"Unknown {kind[:-1]}: {shortened(name, 200)}")

    async def _completed(self, caller: Caller, params: Object) -> Target:
        reference: Any = params.get("ref")
        match reference.get("type") if type(reference) is dict else None:
            case "ref/prompt":
                target = await self._named(caller, Kind.PROMPTS, reference)
            case "ref/resource":
                target = await self.resource(caller, reference)
            case _:
                raise RpcError(INVALID_PARAMS, "params.ref must name a prompt or a resource.")
        return Target(target.server, params | {"ref": target.params})


def _has_resources(server: Server) -> bool:
    """A server that declares nothing at all is asked for every list."""
    return "resources" in server.offers or not server.offers


async def _listing(
    uri: str, caller: Caller, servers: Sequence[Server], *, exactly: bool = False
) -> list[Server]:
    """The servers that list a URI or, failing that, a template for it."""
    resources = await asyncio.gather(*(server.shelf(caller, Kind.RESOURCES) for server in servers))
    found = [one for one, shelf in zip(servers, resources, strict=True) if uri in shelf.by_name]
    if found or exactly:
        return found
    templates = await asyncio.gather(*(server.shelf(caller, Kind.TEMPLATES) for server in servers))
    return [
        server
        for server, shelf in zip(servers, templates, strict=True)
        if any(uris.could_expand_to(template, uri) for template in shelf.by_name)
    ]


def _text(params: Object, field: str) -> str:
    value: Any = params.get(field)
    if type(value) is not str:
        raise RpcError(INVALID_PARAMS, f"params.{field} must be a string.")
    return value
