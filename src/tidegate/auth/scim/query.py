"""Runs SCIM list and search requests."""

import asyncio
from collections.abc import Sequence
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.directory import GROUP
from tidegate.auth.scim import store
from tidegate.auth.scim.errors import ScimError
from tidegate.auth.scim.filters import parse_filter
from tidegate.auth.scim.patch import get_field
from tidegate.auth.scim.schemas import FILTERABLE_RESOURCES
from tidegate.auth.scim.store import ScimRecord
from tidegate.auth.scim.views import MAX_RESULTS, ScimView, list_response
from tidegate.core.wire.codec import Object

_DEFAULT_COUNT = 100
_SCAN_BATCH_SIZE = 200


async def search(connection: AsyncConnection, kinds: Sequence[str], query: Object, view: ScimView) -> Object:
    """Return one page of the resources of these kinds that match the query's filter."""
    start = max(_int_param(query, "startIndex", 1), 1)
    limit = min(max(_int_param(query, "count", _DEFAULT_COUNT), 0), MAX_RESULTS)
    text, total, errors = get_field(query, "filter"), 0, []
    found: list[ScimRecord] = []
    for kind in kinds:
        offset, remaining = max(start - 1 - total, 0), limit - len(found)
        try:
            count, matches = await _find(connection, view, kind, text and str(text), offset, remaining)
        except ScimError as error:  # The filter may name an attribute that only the other kind has.
            errors.append(error)
        else:
            total, found = total + count, found + matches
    if len(errors) == len(kinds):
        raise errors[0]
    return list_response(await view.render(connection, found), total, start)


async def _find(
    connection: AsyncConnection, view: ScimView, kind: str, text: str | None, offset: int, limit: int
) -> tuple[int, list[ScimRecord]]:
    if not text:
        where = store.index_conditions(kind, {})
        return await store.count(connection, where), await store.select_page(connection, where, offset, limit)
    parsed_filter, total, found = parse_filter(FILTERABLE_RESOURCES[kind], text), 0, []
    where = rest = store.index_conditions(kind, parsed_filter.equals)
    while batch := await store.select_page(connection, rest, 0, _SCAN_BATCH_SIZE):
        groups = await store.groups_of(connection, [item.id for item in batch]) if "groups" in text.lower() else {}
        for record in batch:
            more = {"groups": groups.get(record.id, [])}
            if kind == GROUP and "members" in text.lower():
                more = {"members": [{"value": item} for item in await store.members_of(connection, record.id)]}
            if parsed_filter.matches(view.full_resource(record) | more):
                found += [record] * (offset <= total < offset + limit)
                total += 1
            await asyncio.sleep(0)  # Lets MCP calls run during a long scan.
        if len(batch) < _SCAN_BATCH_SIZE:
            break
        rest = [*where, store.after_cursor(batch[-1])]
    return total, found


def _int_param(query: Object, name: str, default: int) -> int:
    given: Any = get_field(query, name)
    if given is None:
        return default
    try:
        number = int(given) if type(given) is str else given
        # Clamp first: converting 1e999999999 to an integer would block every call for hours.
        return int(min(max(number, 0), 10**9))
    except (ValueError, TypeError):
        raise ScimError(f"`{name}` must be a whole number.") from None
