"""A tool as search sees it: the texts of its definition, cut to size.

A server wrote the definition, so no part of it is assumed to have the right type.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tidegate.core.wire.codec import Object

_MAX_NAME_LENGTH = 256
_MAX_TEXT_LENGTH = 2000
_MAX_SUMMARY_LENGTH = 300
_MAX_SCHEMAS = 100
_SUMMARY_END = re.compile(r"[.!?]\s|。|\n\s*\n|\n\s*(?:Args|Parameters):")


class SearchDocument(NamedTuple):
    """One tool to be indexed, with the name and the description of its server."""

    digest: str
    """A digest of the other three fields. Whatever is derived from them is cached under it."""
    server: str
    about_server: str
    tool: Object
    """The definition, under the server's own name for it."""


class SearchFields(NamedTuple):
    """The texts of one tool, divided into the fields that the ranking weighs separately."""

    name: str
    title: str
    summary: str
    """The description's first sentence."""
    details: str
    parameters: str
    about_parameters: str
    server: str
    about_server: str


def extract_fields(document: SearchDocument) -> SearchFields:
    tool = document.tool
    description = _as_text(tool.get("description")).strip()
    end = _SUMMARY_END.search(description, 0, _MAX_SUMMARY_LENGTH)
    cut = end.end() if end else _MAX_SUMMARY_LENGTH
    title = tool.get("title") or _as_object(tool.get("annotations")).get("title")
    schemas = list(_walk_schemas(tool.get("inputSchema")))
    return SearchFields(
        name=_as_text(tool.get("name"), _MAX_NAME_LENGTH),
        title=_as_text(title, _MAX_NAME_LENGTH),
        summary=description[:cut],
        details=description[cut:],
        parameters=_as_text(" ".join(name for name, _ in schemas if name)),
        about_parameters=_as_text(" ".join(text for _, schema in schemas for text in _schema_texts(schema))),
        server=_as_text(document.server, _MAX_NAME_LENGTH),
        about_server=_as_text(document.about_server, _MAX_SUMMARY_LENGTH),
    )


def _walk_schemas(root: object) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the subschemas, outermost first, each with its parameter's name if it has one."""
    pending: deque[tuple[object, object]] = deque([("", root)])
    for _ in range(_MAX_SCHEMAS):
        if not pending:
            return
        name, value = pending.popleft()
        schema = _as_object(value)
        yield _as_text(name, _MAX_NAME_LENGTH), schema
        for key in ("properties", "$defs", "definitions"):
            pending += islice(_as_object(schema.get(key)).items(), _MAX_SCHEMAS)
        for key in ("items", "anyOf", "oneOf", "allOf"):
            pending += (("", inner) for inner in _as_list(schema.get(key)))


def _schema_texts(schema: dict[str, object]) -> list[str]:
    values = [schema.get("description"), schema.get("const"), *_as_list(schema.get("enum"))]
    return [text for value in values if (text := _as_text(value, _MAX_SUMMARY_LENGTH))]


def _as_text(value: object, limit: int = _MAX_TEXT_LENGTH) -> str:
    return value[:limit] if isinstance(value, str) else ""


def _as_object(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[object]:
    if isinstance(value, list):
        return value[:_MAX_SCHEMAS]
    return [] if value is None else [value]
