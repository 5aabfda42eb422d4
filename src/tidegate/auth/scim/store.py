"""Stores SCIM users and groups, and applies what a change means for people's access."""

from collections.abc import Set
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity import people
from tidegate.auth.identity.directory import GROUP, USER
from tidegate.auth.scim.errors import ScimError
from tidegate.auth.scim.schemas import NAME_ATTRIBUTE
from tidegate.core.principal import fold_case, normalize_spaces
from tidegate.core.wire.codec import Object
from tidegate.store.sync import next_version
from tidegate.store.tables import directory_names as names
from tidegate.store.tables import scim_members as members
from tidegate.store.tables import scim_resources as resources

_BATCH_SIZE = 500
_MAX_SQL_INTEGER = 2**31 - 1


class ScimRecord(NamedTuple):
    """A stored user or group."""

    kind: str
    document: Object
    """The resource with its `id` and `meta`, but without a group's members."""
    members: Set[str] = frozenset()

    @property
    def id(self) -> str:
        return str(self.document["id"])

    @property
    def name(self) -> str:
        return fold_case(normalize_spaces(self.document[NAME_ATTRIBUTE[self.kind]]))


def index_conditions(kind: str, equals: Object) -> list[ColumnElement[bool]]:
    """Return the SQL conditions for those of `equals` that are indexed. The filter must still be applied after."""
    columns = {"id": resources.c.id, "externalId": resources.c.external_id, NAME_ATTRIBUTE[kind]: resources.c.name}
    texts = {name: value for name, value in equals.items() if type(value) is str}
    if NAME_ATTRIBUTE[kind] in texts:
        texts[NAME_ATTRIBUTE[kind]] = fold_case(normalize_spaces(texts[NAME_ATTRIBUTE[kind]]))
    indexed = [column == texts[name] for name, column in columns.items() if name in texts and texts[name].isprintable()]
    return [resources.c.kind == kind, *indexed]


async def count(connection: AsyncConnection, where: list[ColumnElement[bool]]) -> int:
    return await connection.scalar(select(func.count()).select_from(resources).where(*where)) or 0


async def select_page(
    connection: AsyncConnection, where: list[ColumnElement[bool]], offset: int, limit: int
) -> list[ScimRecord]:
    """Return a page of records, oldest first. Ids sort by time, so new records do not shift the pages."""
    query = select(resources.c.kind, resources.c.document).where(*where).order_by(resources.c.id)
    query = query.offset(min(offset, _MAX_SQL_INTEGER))
    return [ScimRecord(*row) for row in await connection.execute(query.limit(limit))]


async def version_of(connection: AsyncConnection, resource_id: str | None) -> int | None:
    """Return a number that changes whenever the resource or its members do."""
    if resource_id is None:
        return None
    query = select(func.max(names.c.version)).where(names.c.holder == resource_id)
    version: int | None = await connection.scalar(query)
    return version


def after_cursor(record: ScimRecord) -> ColumnElement[bool]:
    return resources.c.id > record.id


async def members_of(connection: AsyncConnection, group_id: str) -> set[str]:
    joined = func.aggregate_strings(members.c.member_id, " ")
    return set((await connection.scalar(select(joined).where(members.c.group_id == group_id)) or "").split())


async def subgroups_of(connection: AsyncConnection, group_id: str) -> set[str]:
    inside = select(members.c.member_id).where(members.c.group_id == group_id)
    query = select(resources.c.id).where(resources.c.kind == GROUP, resources.c.id.in_(inside))
    return set(await connection.scalars(query))


async def groups_of(connection: AsyncConnection, user_ids: list[str]) -> dict[str, list[Object]]:
    """Return the groups that each of these users is directly in."""
    query = select(members.c.member_id, resources.c.document).join(resources, resources.c.id == members.c.group_id)
    found: dict[str, list[Object]] = {}
    for user_id, group in await connection.execute(query.where(members.c.member_id.in_(user_ids))):
        found.setdefault(user_id, []).append({"value": group["id"], "display": group["displayName"]})
    return found


async def save(connection: AsyncConnection, old: ScimRecord | None, new: ScimRecord) -> None:
    """Create or replace a resource. A deactivated user is signed out, and a renamed user's old name is forgotten."""
    same_name = resources.c.kind == new.kind, resources.c.name == new.name, resources.c.id != new.id
    if await connection.scalar(select(resources.c.id).where(*same_name)):
        raise ScimError(f"Another has this {NAME_ATTRIBUTE[new.kind]}.", "uniqueness", 409)
    external_id = new.document.get("externalId")
    row = {"kind": new.kind, "name": new.name, "external_id": external_id, "document": new.document}
    if old:
        await connection.execute(resources.update().where(resources.c.id == new.id).values(row))
    else:
        await connection.execute(resources.insert().values(id=new.id, **row))
    if new.kind == GROUP:
        # Entra's tokens name a group by the id that it sends here as externalId.
        known_as = {new.name, fold_case(external_id or new.name)}
        others = names.c.kind == GROUP, names.c.is_open, names.c.holder != new.id
        if await connection.scalar(select(names).where(*others, names.c.name.in_(known_as))):
            raise ScimError("Another has this displayName or externalId.", "uniqueness", 409)
        await _save_members(connection, new.id, old.members if old else set(), new.members)
        return await _save_names(connection, new, known_as)
    was_active = not old or await connection.scalar(
        select(names.c.is_open).where(names.c.holder == new.id, names.c.name == old.name)
    )
    is_active = new.document.get("active", was_active)
    await _save_names(connection, new, {new.name} if is_active else set())
    if old and old.name != new.name:
        await people.forget(connection, old.name)
    if not is_active:
        await people.sign_out(connection, new.name)
    return None


async def delete(connection: AsyncConnection, old: ScimRecord) -> None:
    """Delete a resource and its memberships. A deleted user is forgotten."""
    parents = select(members.c.group_id).where(members.c.member_id == old.id)
    version = await next_version(connection)
    await connection.execute(names.update().where(names.c.holder.in_(parents)).values(version=version))
    mentions_it = (members.c.member_id == old.id) | (members.c.group_id == old.id)
    await connection.execute(members.delete().where(mentions_it))
    await connection.execute(resources.delete().where(resources.c.id == old.id))
    await _save_names(connection, old, set())
    if old.kind == USER:
        await people.forget(connection, old.name)


async def _save_members(connection: AsyncConnection, group_id: str, old: Set[str], new: Set[str]) -> None:
    gone = list(old - new)
    for start in range(0, len(gone), _BATCH_SIZE):
        are_gone = members.c.member_id.in_(gone[start : start + _BATCH_SIZE])
        await connection.execute(members.delete().where(members.c.group_id == group_id, are_gone))
    if added := [{"group_id": group_id, "member_id": member_id} for member_id in new - old]:
        await connection.execute(members.insert(), added)


async def _save_names(connection: AsyncConnection, record: ScimRecord, open_names: Set[str]) -> None:
    """Open these names for a record and close its others. None is deleted, so that a credential with one is refused."""
    is_holder = names.c.holder == record.id
    known = {record.name, *open_names, *await connection.scalars(select(names.c.name).where(is_holder))}
    common = {"kind": record.kind, "holder": record.id, "version": await next_version(connection)}
    await connection.execute(names.delete().where(is_holder))
    rows = [common | {"name": name, "is_open": name in open_names} for name in known]
    await connection.execute(names.insert(), rows)
