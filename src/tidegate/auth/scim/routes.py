"""The route table and handlers of `/scim/v2`. The SCIM token opens these routes only, and nothing else opens them."""

import asyncio
import copy
import hmac
import re
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterator, Sequence, Set
from functools import partial
from typing import Any, NoReturn
from urllib.parse import parse_qsl

from tidegate.auth.identity.authenticator import bearer_token
from tidegate.auth.identity.directory import GROUP, USER
from tidegate.auth.identity.key_cache import revoke_config_keys
from tidegate.auth.scim import store
from tidegate.auth.scim.errors import ScimError, not_found
from tidegate.auth.scim.patch import ScimPatch, get_field, member_ids
from tidegate.auth.scim.query import search
from tidegate.auth.scim.schemas import NAME_ATTRIBUTE, RESOURCES
from tidegate.auth.scim.store import ScimRecord
from tidegate.auth.scim.views import ScimView, discovery_documents
from tidegate.core import principal
from tidegate.core.clock import new_id, timestamp
from tidegate.core.errors import UserError
from tidegate.core.net.request import HttpError, HttpRequest
from tidegate.core.principal import RESERVED_USERS
from tidegate.core.wire.codec import Object, decode_object, encode
from tidegate.endpoint.http.routing import ANY, Route, RouteTable
from tidegate.runtime.runtime import Runtime

BASE_PATH = "/scim/v2"
MAX_BODY_BYTES = 10_000_000
MAX_RESOURCE_BYTES = 100_000
"""The largest user or group, not counting a group's members."""

_RESOURCE_ID = re.compile(r"[!-.0-~]{1,200}")
_MAX_AUDITED_MEMBERS = 100
_WRONG_METHOD = "This method is not allowed here."

ScimResponse = tuple[int, Object | None]
"""A status and a body."""
ScimHandler = Callable[[HttpRequest], Awaitable[ScimResponse]]


class ScimRoutes:
    """Serves SCIM's users, groups and discovery documents."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._write_lock = asyncio.Lock()
        token = self._scim_token
        self.routes = RouteTable(
            Route("GET", BASE_PATH, token, self._search),
            Route(ANY, BASE_PATH, token, _method_not_allowed),
            *self._routes_below(BASE_PATH),
            *self._routes_below(f"{BASE_PATH}/"),  # For a base URL that was pasted with a slash at its end.
            Route(ANY, ANY, token, self._describe),
        )

    def _routes_below(self, base: str) -> Iterator[Route]:
        token = self._scim_token
        yield Route(ANY, f"{base}/Bulk", token, _not_supported)
        yield Route(ANY, f"{base}/Me", token, _not_supported)
        yield Route("POST", f"{base}/.search", token, self._search)
        yield Route(ANY, f"{base}/.search", token, _method_not_allowed)
        for kind in (USER, GROUP):
            path = f"{base}/{kind}s"
            yield Route("GET", path, token, partial(self._search, kinds=[kind]))
            yield Route("POST", f"{path}/.search", token, partial(self._search, kinds=[kind]))
            yield Route("POST", path, token, partial(self._serve_resource, kind, None))
            yield Route(ANY, path, token, _method_not_allowed)
            yield Route(ANY, f"{path}/*", token, partial(self._serve_by_id, kind, f"{path}/"))

    async def _scim_token(self, request: HttpRequest, handler: ScimHandler) -> None:
        """The gate that needs `auth.scim.token`. It sends what the handler returns, or an error, as SCIM's JSON."""
        try:
            self._check_token(request)
            status, body = await handler(request)
        except HttpError as error:
            status, body = error.status, ScimError(error.body["error"]["message"], None, error.status).body
        except ScimError as error:
            status, body = error.status, error.body
        except UserError:
            status, body = 503, ScimError("The gateway cannot use its database.", None, 503).body
        await request.respond(status, body, b"application/scim+json")

    def _check_token(self, request: HttpRequest) -> None:
        runtime = self._runtime
        if (token := runtime.config.auth.scim_token) is None:
            raise ScimError("SCIM is not set up: the config has no `auth.scim`.", None, 404)
        if not hmac.compare_digest(bearer_token(request), token.encode()):
            address = runtime.public_url.client_address(request)
            runtime.recorder.record_rejection("scim", "unauthenticated", None, address=address)
            request.response_headers.append((b"www-authenticate", b'Bearer realm="scim"'))
            raise ScimError("Send `auth.scim.token` as a bearer token.", None, 401)

    async def _describe(self, request: HttpRequest) -> ScimResponse:
        """Serve `/ServiceProviderConfig`, `/ResourceTypes` and `/Schemas`. Any other path gets 404."""
        path = re.sub("^//", "/", request.path.removeprefix(BASE_PATH))
        if (document := discovery_documents(self._runtime.public_url.base + BASE_PATH).get(path)) is None:
            raise not_found()
        if request.method != "GET":
            raise ScimError(_WRONG_METHOD, None, 405)
        return 200, document

    async def _search(self, request: HttpRequest, kinds: Sequence[str] = (USER, GROUP)) -> ScimResponse:
        query = await _read_body(request) if request.method == "POST" else dict(parse_qsl(request.query))
        async with self._runtime.database.read() as connection:
            return 200, await search(connection, kinds, query, self._view(query))

    async def _serve_by_id(self, kind: str, prefix: str, request: HttpRequest) -> ScimResponse:
        if not _RESOURCE_ID.fullmatch(resource_id := request.path.removeprefix(prefix)):
            raise not_found()
        if request.method not in ("GET", "PUT", "PATCH", "DELETE"):
            return await _method_not_allowed(request)
        return await self._serve_resource(kind, resource_id, request)

    async def _serve_resource(self, kind: str, resource_id: str | None, request: HttpRequest) -> ScimResponse:
        """Read, change or delete one user or group. With no id, create one."""
        method, body, view = request.method, await _read_body(request), self._view(dict(parse_qsl(request.query)))
        if method == "GET" and resource_id:
            record = await self._find(kind, resource_id)
        else:
            record = await self._change(method, kind, resource_id, body)
        if method == "DELETE":
            return 204, None
        if method == "POST":
            request.response_headers.append((b"location", view.location_of(kind, record.id).encode()))
        async with self._runtime.database.read() as connection:
            return 201 if method == "POST" else 200, (await view.render(connection, [record]))[0]

    def _view(self, query: Object) -> ScimView:
        base = self._runtime.public_url.base + BASE_PATH
        return ScimView(base, _attribute_names(query, "attributes"), _attribute_names(query, "excludedAttributes"))

    async def _find(self, kind: str, resource_id: str) -> ScimRecord:
        async with self._runtime.database.read() as connection:
            found = await store.select_page(connection, store.index_conditions(kind, {"id": resource_id}), 0, 1)
        if not found:
            raise not_found()
        return found[0]

    async def _change(self, method: str, kind: str, resource_id: str | None, body: Object) -> ScimRecord:
        async with self._write_lock:
            while not (changed := await self._try_change(method, kind, resource_id, body)):
                pass
        old, new = changed
        record = new or old
        assert record
        self._runtime.record_later(f"scim.{kind.lower()}.{method.lower()}", "scim", **_audit_detail(old, new))
        await self._runtime.cache_sync.refresh()
        return record

    async def _try_change(
        self, method: str, kind: str, resource_id: str | None, body: Object
    ) -> tuple[ScimRecord | None, ScimRecord | None] | None:
        """Apply a change, and return the old and new records, or None if another replica changed the resource first.

        The new record is built before the write transaction begins, to keep that short.
        """
        database = self._runtime.database
        async with database.read() as connection:
            version = await store.version_of(connection, resource_id)
        old = await self._find(kind, resource_id) if resource_id else None
        if old and kind == GROUP:
            async with database.read() as connection:
                old = old._replace(members=await store.members_of(connection, old.id))
        new = None if method == "DELETE" else await _build_record(method, kind, old, body)
        async with database.write() as connection:
            if await store.version_of(connection, resource_id) != version:
                return None
            if new:
                await store.save(connection, old, new)
            elif old:
                await store.delete(connection, old)
            if kind == USER and old and not (new and new.name == old.name):
                await revoke_config_keys(connection, self._runtime.config.keys, old.name)
        return old, new


async def _build_record(method: str, kind: str, old: ScimRecord | None, body: Object) -> ScimRecord:
    root, now = RESOURCES[kind], timestamp()
    if old and method == "PATCH":
        document, members = copy.deepcopy(old.document), set(old.members)
        patch, operations = ScimPatch(root, document, members), get_field(body, "Operations")
        if type(operations) is not list:
            raise ScimError("The body has no list of `Operations`.", "invalidSyntax")
        for operation in operations:
            patch.apply(operation)
            await asyncio.sleep(0)  # Lets MCP calls run during a long patch.
    else:
        members = member_ids(get_field(body, "members")) if kind == GROUP else set()
        document = {name: value for name, value in body.items() if name.lower() != "members"}
        if kind == USER and get_field(body, "active") is None:
            document["active"] = old.document.get("active") if old else True
    document = root.normalize(document) or {}
    for name in (NAME_ATTRIBUTE[kind], "externalId")[: 1 + ("externalId" in document)]:
        text = document.get(name, "")
        # Leading and trailing spaces count towards the length, since they are indexed too.
        if len(text) > principal.MAX_NAME_LENGTH or not principal.is_valid_name(principal.normalize_spaces(text)):
            raise ScimError(f"`{name}` must be 1 to {principal.MAX_NAME_LENGTH} printable characters.")
    if kind == USER and principal.fold_case(principal.normalize_spaces(document["userName"])) in RESERVED_USERS:
        raise ScimError("This userName is reserved by the gateway.", "uniqueness", 409)
    if len(encode(document)) > MAX_RESOURCE_BYTES:
        raise ScimError(f"The resource is over {MAX_RESOURCE_BYTES:,} bytes.", None, 413)
    created = old.document["meta"]["created"] if old else now
    meta = {"resourceType": kind, "created": created, "lastModified": now}
    return ScimRecord(kind, {"id": old.id if old else new_id()} | document | {"meta": meta}, members)


def _audit_detail(old: ScimRecord | None, new: ScimRecord | None) -> Object:
    """Return the parts of a change that affect access. A person's other details stay out of the audit log."""
    record = new or old
    assert record
    detail: Object = {"id": record.id, "name": record.name}
    if old and old.name != record.name:
        detail["former_name"] = old.name
    if new and "active" in new.document:
        detail["active"] = new.document["active"]
    before: Set[str] = old.members if old else set()
    after: Set[str] = new.members if new else set()
    for label, ids in (("added", after - before), ("removed", before - after)):
        if ids:
            detail |= {label: len(ids), f"{label}_ids": sorted(ids)[:_MAX_AUDITED_MEMBERS]}
    return detail


async def _read_body(request: HttpRequest) -> Object:
    if request.method not in ("POST", "PUT", "PATCH"):
        return {}
    sent = (await request.body(MAX_BODY_BYTES)).removeprefix(BOM_UTF8)
    if (body := decode_object(sent, 20)) is None:
        raise ScimError("The body must be a JSON object.", "invalidSyntax")
    return body


def _attribute_names(query: Object, field: str) -> list[str]:
    given: Any = get_field(query, field) or []
    return [str(name) for name in (given if type(given) is list else str(given).split(","))][:100]


async def _method_not_allowed(request: HttpRequest) -> NoReturn:
    await _read_body(request)  # A malformed body is reported first.
    raise ScimError(_WRONG_METHOD, None, 405)


async def _not_supported(request: HttpRequest) -> NoReturn:
    raise ScimError("This is not supported.", None, 501)
