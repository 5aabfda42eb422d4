"""From the name or URI in a request to its server, among those that exist for the caller."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tidegate.catalog import naming, uris
from tidegate.catalog.kinds import Kind
from tidegate.catalog.narrow import widened
from tidegate.catalog.shelf import Item
from tidegate.core.call import Call, Caller, Exposure
from tidegate.core.labels import Holds, Labels
from tidegate.core.subject import Subject
from tidegate.core.text import shortened
from tidegate.core.verdict import UNKNOWN_KEY, Stopped
from tidegate.guards.access import Access
from tidegate.pipeline.refusals import Unknown, failure, no_resource
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.server import Server
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INVALID_PARAMS, RpcError

_NOTHING: frozenset[Holds] = frozenset()
_BY_URI = (Kind.RESOURCES, Kind.TEMPLATES)
_BY_NAME = {"tools/call": Kind.TOOLS, "prompts/get": Kind.PROMPTS}


class Target(Struct):
    server: Server
    subject: Subject
    call: Call
    names: Object
    """The params that say what is asked for, with the server's own name or URI in them."""
    item: Item | None = None
    uri_label: str = ""
    """What URIs in the result are to be labelled with, if anything."""

    @property
    def params(self) -> Object:
        """Read from the call each time, so that what is sent is what the guards saw."""
        return self.call.params | self.names

    @property
    def labels(self) -> Labels:
        return self.item.labels if self.item else self.server.stock.labeller.of_the_rest

    def exposure(self) -> Exposure:
        server, kind, name, _ = self.subject.in_general()
        holds = self.labels.reads or _NOTHING
        if self.item and self.item.pin.findings:
            holds |= {Holds.UNTRUSTED}
        return Exposure(server, name if kind == "tool" else f"{kind}:{name}", holds)

    def as_its_server_knows_it(self) -> tuple[Object, Item | None]:
        item = self.item
        if not (item and item.narrowing and item.source):
            return self.params, item
        arguments = widened(item.narrowing, self.params.get("arguments") or {})
        return self.params | {"name": item.source.name, "arguments": arguments}, item.source


class Router:
    def __init__(self, servers: Mapping[str, Server], access: Access) -> None:
        self._servers = servers
        self._access = access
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
        return self._reached(caller, self._behind(caller))

    def claimants(self, kind: Kind, name: str) -> list[Server]:
        """The servers that a public name could belong to. The first that lists it has it."""
        if kind in _BY_URI:
            label, _ = uris.split_uri(name) or ("", name)
            return [*self._bare, self._by_label[label]] if label in self._by_label else self._bare
        if name in self._by_alias and kind is Kind.TOOLS:
            return [self._by_alias[name]]
        return self._by_stem.get(name.partition(naming.SEPARATOR)[0], self._bare)

    def resolve(self, call: Call) -> Awaitable[Target]:
        """Also notes the subject in the call, even one that the caller may not use."""
        if call.method in _BY_NAME:
            return self._named(call, _BY_NAME[call.method], call.params)
        if call.method == "completion/complete":
            return self._completed(call)
        return self._resource(call, call.params)

    def _behind(self, caller: Caller) -> Sequence[Server]:
        if caller.server is None:
            return self._all
        return [self._servers[caller.server]] if caller.server in self._servers else []

    def _reached(self, caller: Caller, servers: Sequence[Server]) -> Sequence[Server]:
        if self._access.is_unrestricted(caller):
            return servers
        return [server for server in servers if self._access.reaches(caller, server.name)]

    async def _resource(self, call: Call, params: Object) -> Target:
        uri = _text(params, "uri")
        server, original, label = await self._owner_of(call.caller, uri)
        is_template = call.method == "completion/complete" and "{" in original
        subject = Subject(server.name, "template" if is_template else "resource", original)
        call.subject = subject
        if not self._access.sees(call.caller, subject):
            raise no_resource(uri, is_withheld=True)
        listed = server.of(call.caller).shelf_at_hand(call.caller, Kind.RESOURCES).by_name
        return Target(server, subject, call, {"uri": original}, listed.get(original), label)

    async def _owner_of(self, caller: Caller, uri: str) -> tuple[Server, str, str]:
        """The server, its own URI, and the label that was on it."""
        servers, bare = self.servers_of(caller), self._reached(caller, self._bare)
        if caller.server is not None and servers:
            return servers[0], uri, ""
        if caller.server is not None:
            raise no_resource(uri)
        label, original = uris.split_uri(uri) or ("", uri)
        labelled = self._by_label.get(label)
        if (
            labelled in servers
            and labelled
            and not await self._listing(uri, caller, bare, exactly=True)
        ):
            return labelled, original, label
        # A URI that a model met in a text has no label. It will do while only one server has it.
        owners = await self._listing(uri, caller, bare)
        if not owners and len(owners := await self._listing(uri, caller, servers)) > 1:
            choices = ", ".join(uris.public_uri(owner.uri_label, uri) for owner in owners)
            raise RpcError(INVALID_PARAMS, f"Several servers have that URI. Use one of: {choices}")
        owners = owners or [server for server in bare if _has_resources(server)]
        if not owners:
            raise no_resource(uri)
        return owners[0], uri, ""

    async def _named(self, call: Call, kind: Kind, params: Object) -> Target:
        caller, name = call.caller, _text(params, "name")
        arguments = params.get("arguments")
        if arguments is not None and type(arguments) is not dict:
            raise RpcError(INVALID_PARAMS, "params.arguments must be an object.")
        claimants = self._behind(caller) if caller.server else self.claimants(kind, name)
        is_open = self._access.is_unrestricted(caller)
        servers = claimants if is_open else self._reached(caller, claimants)
        failed, is_withheld = None, len(servers) < len(claimants)
        if len(servers) > 1:
            # To ask a server is to start it, so those known to have the name come alone.
            known = [
                s
                for s in servers
                if name in s.of(caller).shelf_at_hand(caller, kind).by_public_name
            ]
            servers = known or servers
        for server in servers:
            try:
                item = await server.of(caller).find(caller, kind, name)
            except UpstreamError as error:
                if not failed and error.quotes_server:
                    call.exposure = server.output.exposure("errors")
                failed = failed or Stopped(failure(server, caller, error))
                continue
            if item is None:
                continue
            call.subject = item.subject
            call.exposure = None if failed else call.exposure
            if (is_open and not self._access.blocks.targets) or self._access.sees(
                caller, item.subject
            ):
                label = server.uri_label if caller.server is None and _has_resources(server) else ""
                return Target(server, item.subject, call, {"name": item.name}, item, label)
            is_withheld = True
        problem, data = f"Unknown {kind[:-1]}: {shortened(name, 200)}", {UNKNOWN_KEY: kind[:-1]}
        raise failed or Unknown(INVALID_PARAMS, problem, data, is_withheld=is_withheld)

    async def _completed(self, call: Call) -> Target:
        reference: Any = call.params.get("ref")
        match reference.get("type") if type(reference) is dict else None:
            case "ref/prompt":
                target = await self._named(call, Kind.PROMPTS, reference)
            case "ref/resource":
                target = await self._resource(call, reference)
            case _:
                raise RpcError(INVALID_PARAMS, "params.ref must name a prompt or a resource.")
        return Target(target.server, target.subject, call, {"ref": reference | target.names})

    async def _listing(
        self, uri: str, caller: Caller, servers: Sequence[Server], *, exactly: bool = False
    ) -> list[Server]:
        """The servers that show the caller a URI or, failing that, a template for it."""
        servers = [
            s for s in servers if self._access.sees(caller, Subject(s.name, "resource", uri))
        ]
        asked = [server.of(caller) for server in servers]
        resources = await asyncio.gather(*(one.shelf(caller, Kind.RESOURCES) for one in asked))
        found = [one for one, shelf in zip(servers, resources, strict=True) if uri in shelf.by_name]
        if found or exactly:
            return found
        templates = await asyncio.gather(*(one.shelf(caller, Kind.TEMPLATES) for one in asked))
        return [
            server
            for server, shelf in zip(servers, templates, strict=True)
            if any(uris.could_expand_to(template, uri) for template in shelf.by_name)
        ]


def _has_resources(server: Server) -> bool:
    """A server that declares nothing at all is asked for every list."""
    return "resources" in server.offers or not server.offers


def _text(params: Object, field: str) -> str:
    value: Any = params.get(field)
    if type(value) is not str:
        raise RpcError(INVALID_PARAMS, f"params.{field} must be a string.")
    return value
