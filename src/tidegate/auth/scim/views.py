"""Renders SCIM's responses: resources, lists and the discovery documents."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.directory import GROUP, USER
from tidegate.auth.scim import store
from tidegate.auth.scim.errors import MESSAGES_URN
from tidegate.auth.scim.schemas import CORE_URN, ENTERPRISE_URN, RESOURCES, SCHEMAS, resolve_path
from tidegate.auth.scim.store import ScimRecord
from tidegate.core.wire.codec import Object

MAX_RESULTS = 1_000

_ALWAYS_RETURNED = ("id", "schemas")


@dataclass
class ScimView:
    """Renders resources with the `attributes` and `excludedAttributes` of one request."""

    _base: str
    _included: list[str]
    _excluded: list[str]

    async def render(self, connection: AsyncConnection, found: list[ScimRecord]) -> list[Object]:
        """Return the records as resources, with their groups or members if those are wanted."""
        users = [record.id for record in found if record.kind == USER and self._includes(USER, "groups")]
        groups = await store.groups_of(connection, users) if users else {}
        shown = []
        for record in found:
            more = {"groups": groups[record.id]} if record.id in groups else {}
            if record.kind == GROUP and self._includes(GROUP, "members"):
                more = {"members": await self._members(connection, record.id)}
            shown.append(self._project(record.kind, self.full_resource(record) | more))
        return shown

    def location_of(self, kind: str, resource_id: str) -> str:
        return f"{self._base}/{kind}s/{resource_id}"

    def full_resource(self, record: ScimRecord) -> Object:
        """Return a record with its `schemas` and location, but without groups or members."""
        document = record.document
        schemas = [CORE_URN + record.kind, *([ENTERPRISE_URN] if ENTERPRISE_URN in document else [])]
        meta = document["meta"] | {"location": self.location_of(record.kind, record.id)}
        return {"schemas": schemas} | document | {"meta": meta}

    async def _members(self, connection: AsyncConnection, group_id: str) -> list[Object]:
        ids, groups = await store.members_of(connection, group_id), await store.subgroups_of(connection, group_id)
        kinds = ((member, GROUP if member in groups else USER) for member in sorted(ids))
        return [{"value": member, "type": kind, "$ref": self.location_of(kind, member)} for member, kind in kinds]

    def _includes(self, kind: str, name: str) -> bool:
        included, excluded = self._resolve_paths(kind, self._included), self._resolve_paths(kind, self._excluded)
        return (not self._included or any(path[0] == name for path in included)) and [name] not in excluded

    def _project(self, kind: str, resource: Object) -> Object:
        always = {name: resource[name] for name in _ALWAYS_RETURNED}
        if self._included:
            resource = _select_paths(resource, self._resolve_paths(kind, self._included), include=True)
        if self._excluded:
            resource = _select_paths(resource, self._resolve_paths(kind, self._excluded), include=False)
        return always | resource

    def _resolve_paths(self, kind: str, paths: list[str]) -> list[list[str]]:
        attr_paths = filter(None, (resolve_path(RESOURCES[kind], path.strip()) for path in paths))
        return [[attribute.name for attribute in attr_path] for attr_path in attr_paths]


def _select_paths(value: Any, attr_paths: list[list[str]], *, include: bool) -> Any:
    if type(value) is list:
        return [_select_paths(item, attr_paths, include=include) for item in value]
    selected = {}
    for name, part in value.items():
        inner = [attr_path[1:] for attr_path in attr_paths if attr_path[0] == name]
        if inner and all(inner):
            selected[name] = _select_paths(part, inner, include=include)
        elif bool(inner) == include:
            selected[name] = part
    return selected


def list_response(items: list[Object], total: int | None = None, start: int = 1) -> Object:
    return {
        "schemas": [MESSAGES_URN + "ListResponse"],
        "totalResults": len(items) if total is None else total,
        "startIndex": start,
        "itemsPerPage": len(items),
        "Resources": items,
    }


def discovery_documents(base: str) -> dict[str, Object]:
    """Return the service's descriptions of itself, by their path below `base`."""
    extension = {"schemaExtensions": [{"schema": ENTERPRISE_URN, "required": False}]}
    types = {
        kind: {"name": kind, "endpoint": f"/{kind}s", "schema": CORE_URN + kind} | (extension if kind == USER else {})
        for kind in RESOURCES
    }
    schemas = {
        urn: {
            "name": "EnterpriseUser" if urn == ENTERPRISE_URN else urn.removeprefix(CORE_URN),
            "attributes": [attribute.to_schema() for attribute in attributes],
        }
        for urn, attributes in SCHEMAS.items()
    }
    config = _discovery_resource("ServiceProviderConfig", f"{base}/ServiceProviderConfig", _service_provider_config())
    found = {"/ServiceProviderConfig": config}
    for kind, entries in (("ResourceType", types), ("Schema", schemas)):
        each = {
            f"/{kind}s/{name}": _discovery_resource(kind, f"{base}/{kind}s/{name}", {"id": name} | entry)
            for name, entry in entries.items()
        }
        found |= each | {f"/{kind}s": list_response(list(each.values()))}
    return found


def _discovery_resource(kind: str, location: str, content: Object) -> Object:
    return {"schemas": [CORE_URN + kind], **content, "meta": {"resourceType": kind, "location": location}}


def _service_provider_config() -> Object:
    scheme = {"type": "oauthbearertoken", "name": "Bearer token", "description": "auth.scim.token"}
    return {
        "patch": {"supported": True},
        "filter": {"supported": True, "maxResults": MAX_RESULTS},
        "bulk": {"supported": False, "maxOperations": 0, "maxPayloadSize": 0},
        **{name: {"supported": False} for name in ("changePassword", "sort", "etag")},
        "authenticationSchemes": [scheme],
    }
