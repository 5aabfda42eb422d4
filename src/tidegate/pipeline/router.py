"""From the name or URI in a request to its server, among those that exist for the caller."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tidegate.catalog import public_names, uris
from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.narrow import to_source_arguments
from tidegate.core.call import Call, Caller, ReadLabels, Subject
from tidegate.core.labels import DataLabel, Labels
from tidegate.core.text import shorten
from tidegate.core.verdict import UNKNOWN_KEY, CallDenied
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RpcError
from tidegate.pipeline.refusals import TargetNotFound, resource_not_found, upstream_denial
from tidegate.security.guards.access import AccessControl
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.upstream import Upstream

_NO_DATA_LABELS: frozenset[DataLabel] = frozenset()
_BY_URI = (ListKind.RESOURCES, ListKind.TEMPLATES)
_BY_NAME = {"tools/call": ListKind.TOOLS, "prompts/get": ListKind.PROMPTS}


class CallTarget(Struct):
    server: Upstream
    subject: Subject
    call: Call
    target_params: Object
    """The params that say what is asked for, with the server's own name or URI in them."""
    item: CatalogEntry | None = None
    uri_label: str = ""
    """What URIs in the result are to be labelled with, if anything."""

    @property
    def params(self) -> Object:
        """Read from the call each time, so that what is sent is what the guards saw."""
        return self.call.params | self.target_params

    @property
    def labels(self) -> Labels:
        return self.item.labels if self.item else self.server.catalog_builder.labeller.non_tool_labels

    def read_labels(self) -> ReadLabels:
        server, kind, name, _ = self.subject.generalized()
        data_labels = self.labels.reads or _NO_DATA_LABELS
        if self.item and self.item.pin.findings:
            data_labels |= {DataLabel.UNTRUSTED}
        return ReadLabels(server, name if kind == "tool" else f"{kind}:{name}", data_labels)

    def upstream_request(self) -> tuple[Object, CatalogEntry | None]:
        item = self.item
        if not (item and item.narrowing and item.source):
            return self.params, item
        arguments = to_source_arguments(item.narrowing, self.params.get("arguments") or {})
        return self.params | {"name": item.source.name, "arguments": arguments}, item.source


class Router:
    def __init__(self, servers: Mapping[str, Upstream], access: AccessControl) -> None:
        self._servers = servers
        self._access = access
        self._all = list(servers.values())
        self._unprefixed = [server for server in self._all if not server.config.prefix]
        self._by_label = {server.uri_label: server for server in self._all if server.uri_label}
        self._by_alias = {
            tool.alias: server for server in self._all for tool in server.config.tools.values() if tool.alias
        }
        self._by_stem: dict[str, list[Upstream]] = {}
        for server in self._by_label.values():
            for stem in set(public_names.stems_for_budget(server.config.prefix, server.max_name)):
                self._by_stem.setdefault(stem, []).append(server)
        # A stem that was cut short may be another's whole prefix. The file's order decides nothing.
        for stem, candidates in self._by_stem.items():
            candidates.sort(key=lambda server: (server.config.prefix != stem, server.name))
            candidates += self._unprefixed

    def servers_for(self, caller: Caller) -> Sequence[Upstream]:
        return self._accessible(caller, self._endpoint_servers(caller))

    def candidate_servers(self, kind: ListKind, name: str) -> list[Upstream]:
        """The servers that a public name could belong to. The first that lists it has it."""
        if kind in _BY_URI:
            label, _ = uris.split_uri(name) or ("", name)
            return [*self._unprefixed, self._by_label[label]] if label in self._by_label else self._unprefixed
        if name in self._by_alias and kind is ListKind.TOOLS:
            return [self._by_alias[name]]
        return self._by_stem.get(name.partition(public_names.SEPARATOR)[0], self._unprefixed)

    def resolve(self, call: Call) -> Awaitable[CallTarget]:
        """Also notes the subject in the call, even one that the caller may not use."""
        if call.method in _BY_NAME:
            return self._resolve_name(call, _BY_NAME[call.method], call.params)
        if call.method == "completion/complete":
            return self._resolve_completion(call)
        return self._resolve_resource(call, call.params)

    def _endpoint_servers(self, caller: Caller) -> Sequence[Upstream]:
        if caller.server is None:
            return self._all
        return [self._servers[caller.server]] if caller.server in self._servers else []

    def _accessible(self, caller: Caller, servers: Sequence[Upstream]) -> Sequence[Upstream]:
        if self._access.is_unrestricted(caller):
            return servers
        return [server for server in servers if self._access.can_access_server(caller, server.name)]

    async def _resolve_resource(self, call: Call, params: Object) -> CallTarget:
        uri = _require_string(params, "uri")
        server, original, label = await self._find_uri_owner(call.caller, uri)
        is_template = call.method == "completion/complete" and "{" in original
        subject = Subject(server.name, "template" if is_template else "resource", original)
        call.subject = subject
        if not self._access.can_see(call.caller, subject):
            raise resource_not_found(uri, is_withheld=True)
        listed = server.for_caller(call.caller).cached_catalog(call.caller, ListKind.RESOURCES).by_name
        return CallTarget(server, subject, call, {"uri": original}, listed.get(original), label)

    async def _find_uri_owner(self, caller: Caller, uri: str) -> tuple[Upstream, str, str]:
        """The server, its own URI, and the label that was on it."""
        servers, unprefixed = self.servers_for(caller), self._accessible(caller, self._unprefixed)
        if caller.server is not None and servers:
            return servers[0], uri, ""
        if caller.server is not None:
            raise resource_not_found(uri)
        label, original = uris.split_uri(uri) or ("", uri)
        labelled = self._by_label.get(label)
        if labelled in servers and labelled and not await self._servers_with_uri(uri, caller, unprefixed, exact=True):
            return labelled, original, label
        # A URI that a model met in a text has no label. It will do while only one server has it.
        owners = await self._servers_with_uri(uri, caller, unprefixed)
        if not owners and len(owners := await self._servers_with_uri(uri, caller, servers)) > 1:
            choices = ", ".join(uris.public_uri(owner.uri_label, uri) for owner in owners)
            raise RpcError(INVALID_PARAMS, f"Several servers have that URI. Use one of: {choices}")
        owners = owners or [server for server in unprefixed if _has_resources(server)]
        if not owners:
            raise resource_not_found(uri)
        return owners[0], uri, ""

    async def _resolve_name(self, call: Call, kind: ListKind, params: Object) -> CallTarget:
        caller, name = call.caller, _require_string(params, "name")
        arguments = params.get("arguments")
        if arguments is not None and type(arguments) is not dict:
            raise RpcError(INVALID_PARAMS, "params.arguments must be an object.")
        candidates = self._endpoint_servers(caller) if caller.server else self.candidate_servers(kind, name)
        is_open = self._access.is_unrestricted(caller)
        servers = candidates if is_open else self._accessible(caller, candidates)
        first_error, is_withheld = None, len(servers) < len(candidates)
        if len(servers) > 1:
            # To ask a server is to start it, so those known to have the name come alone.
            known = [s for s in servers if name in s.for_caller(caller).cached_catalog(caller, kind).by_public_name]
            servers = known or servers
        for server in servers:
            try:
                item = await server.for_caller(caller).find_entry(caller, kind, name)
            except UpstreamError as error:
                if not first_error and error.quotes_server:
                    call.read_labels = server.output.read_labels_for("errors")
                first_error = first_error or CallDenied(upstream_denial(server, caller, error))
                continue
            if item is None:
                continue
            call.subject = item.subject
            call.read_labels = None if first_error else call.read_labels
            if (is_open and not self._access.blocks.targets) or self._access.can_see(caller, item.subject):
                label = server.uri_label if caller.server is None and _has_resources(server) else ""
                return CallTarget(server, item.subject, call, {"name": item.name}, item, label)
            is_withheld = True
        problem, data = f"Unknown {kind[:-1]}: {shorten(name, 200)}", {UNKNOWN_KEY: kind[:-1]}
        raise first_error or TargetNotFound(INVALID_PARAMS, problem, data, is_withheld=is_withheld)

    async def _resolve_completion(self, call: Call) -> CallTarget:
        reference: Any = call.params.get("ref")
        match reference.get("type") if type(reference) is dict else None:
            case "ref/prompt":
                target = await self._resolve_name(call, ListKind.PROMPTS, reference)
            case "ref/resource":
                target = await self._resolve_resource(call, reference)
            case _:
                raise RpcError(INVALID_PARAMS, "params.ref must name a prompt or a resource.")
        return CallTarget(target.server, target.subject, call, {"ref": reference | target.target_params})

    async def _servers_with_uri(
        self, uri: str, caller: Caller, servers: Sequence[Upstream], *, exact: bool = False
    ) -> list[Upstream]:
        """The servers that show the caller a URI or, failing that, a template for it."""
        servers = [s for s in servers if self._access.can_see(caller, Subject(s.name, "resource", uri))]
        upstreams = [server.for_caller(caller) for server in servers]
        resources = await asyncio.gather(*(one.get_catalog(caller, ListKind.RESOURCES) for one in upstreams))
        found = [one for one, catalog in zip(servers, resources, strict=True) if uri in catalog.by_name]
        if found or exact:
            return found
        templates = await asyncio.gather(*(one.get_catalog(caller, ListKind.TEMPLATES) for one in upstreams))
        return [
            server
            for server, catalog in zip(servers, templates, strict=True)
            if any(uris.may_match_template(template, uri) for template in catalog.by_name)
        ]


def _has_resources(server: Upstream) -> bool:
    """A server that declares nothing at all is asked for every list."""
    return "resources" in server.capabilities or not server.capabilities


def _require_string(params: Object, field: str) -> str:
    value: Any = params.get(field)
    if type(value) is not str:
        raise RpcError(INVALID_PARAMS, f"params.{field} must be a string.")
    return value
