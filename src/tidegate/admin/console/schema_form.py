"""Builds an HTML form's fields from a JSON Schema, and parses what was typed into them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal
from urllib.parse import quote, unquote

from tidegate.catalog.schema.references import resolve_pointer
from tidegate.core.errors import UserError
from tidegate.core.wire.codec import MalformedJson, Object, decode, encode
from tidegate.core.wire.jsonrpc import MAX_REQUEST_DEPTH

MAX_FIELDS = 200
MAX_CHOICES = 500

_MAX_GROUP_DEPTH = 3
_MAX_UNWRAP_STEPS = 5
_JSON_TYPE_NAMES = {int: ("integer", "number"), float: ("number",), bool: ("boolean",)}

FieldKind = Literal["text", "number", "choice", "lines", "json", "either", "group"]
"""How a field is typed in. `either` is read as JSON if that parses and the schema allows it, and otherwise as text."""


@dataclass
class SchemaField:
    """One input, for the property `key`. A group has further fields as its members."""

    key: str
    name: str
    """The input's name in the HTML form."""
    kind: FieldKind
    schema: Object
    is_required: bool
    choices: dict[str, str] = field(default_factory=dict)
    """The label of each choice, by its value as JSON."""
    members: list["SchemaField"] = field(default_factory=list)

    @property
    def default(self) -> str:
        value = self.schema.get("default")
        if self.kind == "lines" and type(value) is list:
            return "\n".join(map(_display_text, value))
        return "" if value is None else _display_text(value)

    @property
    def item_choices(self) -> list[str]:
        """The values that a list may hold, as they are to be typed."""
        items = self.schema.get("items")
        choices = _choices(items) if type(items) is dict else {}
        return [value.strip('"') if self.kind == "lines" else value for value in choices]


def fields_for(schema: Any, name: str = "value") -> list[SchemaField]:
    """Build a field for each property. It stops soon after `MAX_FIELDS`, since references can multiply them."""
    counter = count()

    def members_of(whole: Any, name: str, ancestors: tuple[Any, ...]) -> list[SchemaField]:
        properties = whole.get("properties") if type(whole) is dict else None
        if type(properties) is not dict or len(ancestors) > _MAX_GROUP_DEPTH:
            return []
        if any(properties is outer for outer in ancestors):
            return []
        required = whole.get("required") if type(whole.get("required")) is list else ()
        fields = []
        for key, given in properties.items():
            if next(counter) > MAX_FIELDS:
                break
            own, part = f"{name}/{quote(key, safe='', errors='replace')}", _unwrap_schema(given, schema)
            if "items" in part:
                part = part | {"items": _unwrap_schema(part["items"], schema)}
            choices = _choices(part)
            members = members_of(part, own, (*ancestors, properties))
            kind = "choice" if choices else "group" if members else _field_kind(part)
            fields.append(SchemaField(key, own, kind, part, key in required, choices, members))
        return fields

    return members_of(schema, name, ())


def fits_in_form(schema: Object) -> bool:
    """Whether a form can express this schema. If not, the arguments are typed as JSON."""
    fields = fields_for(schema)
    takes_any = not fields and schema.get("additionalProperties") not in (None, False)
    return not takes_any and sum(1 for _ in _walk_fields(fields)) <= MAX_FIELDS


def parse_form(fields: list[SchemaField], form: Mapping[str, str], *, fill_defaults: bool = False) -> Object:
    """Build the value that a form describes.

    An empty field is left out, unless it is required and either has a default or can be empty. `fill_defaults` sends
    every default, since a server that asks a question leaves that to the client.
    """
    value: Object = {}
    for member in fields:
        if not any(part.name in form for part in _walk_fields([member])):
            if member.default and (member.is_required or fill_defaults):
                value[member.key] = member.schema["default"]
            if member.key in value or not member.is_required:
                continue
        text = form.get(member.name, "").replace("\r\n", "\n")
        if member.kind == "group":
            value[member.key] = parse_form(member.members, form)
        elif member.kind == "text":
            value[member.key] = text
        elif member.kind == "lines":
            value[member.key] = [line for line in text.split("\n") if line.strip()]
        elif member.kind == "either":
            value[member.key] = text
            with suppress(UserError):
                if _type_allowed(as_json := parse_json(member.key, text), member.schema):
                    value[member.key] = as_json
        elif text.strip():
            value[member.key] = _parse_number(member, text) if member.kind == "number" else parse_json(member.key, text)
    return value


def parse_json(label: str, text: str) -> Any:
    try:
        return decode(text.encode(), MAX_REQUEST_DEPTH)
    except MalformedJson as error:
        raise UserError(f"`{label}` is not valid JSON: {str(error).rstrip('.')}.") from None


def _parse_number(member: SchemaField, text: str) -> Any:
    found = re.fullmatch(r"(?:\+|(-))?0*(\d*)((?:\.\d+)?(?:[eE][+-]?\d+)?)", text.strip(), re.ASCII)
    if not (found and re.match(r"[+-]?\.?\d", text.strip())):
        raise UserError(f"`{member.key}` must be a number, like 42 or 0.5.")
    return parse_json(member.key, f"{found[1] or ''}{found[2] or 0}{found[3]}")


def _type_allowed(value: Any, schema: Object) -> bool:
    """Whether the schema takes this number or boolean. If a field takes text or a list, `12` is text."""
    options = schema.get("anyOf") or schema.get("oneOf") or [schema]
    if type(value) not in _JSON_TYPE_NAMES or type(options) is not list:
        return True
    given = [option.get("type") if type(option) is dict else None for option in options]
    names = [name for types in given for name in (types if type(types) is list else [types])]
    return any(name in (None, *_JSON_TYPE_NAMES[type(value)]) for name in names)


def _walk_fields(fields: list[SchemaField]) -> Iterator[SchemaField]:
    for member in fields:
        yield member
        yield from _walk_fields(member.members)


def _unwrap_schema(schema: Any, root: Object) -> Object:
    """Strip the `$ref`, the single `allOf` and the null option in which schema generators wrap a type."""
    for _ in range(_MAX_UNWRAP_STEPS):
        schema = _without_null(schema if type(schema) is dict else {})
        match schema:
            case {"$ref": str(reference), **own}:
                schema = _resolve_ref(reference, root) | own
            case {"allOf": [dict(only)], **own}:
                schema = only | own
            case _:
                break
    plain: Object = schema
    return plain


def _resolve_ref(reference: str, root: Object) -> Object:
    pointer = unquote(reference)
    found = resolve_pointer(root, pointer) if pointer.partition("/")[0] == "#" else None
    return found if type(found) is dict else {}


def _without_null(schema: Object) -> Object:
    """Drop null from a choice of types, which is how generators write an optional value."""
    if type(types := schema.get("type")) is list:
        others = [name for name in types if name != "null"]
        return schema | {"type": others[0] if len(others) == 1 else others}
    options = schema.get("anyOf") or schema.get("oneOf")
    if type(options) is list:
        others = [option for option in options if type(option) is not dict or option.get("type") != "null"]
        if len(others) == 1 and type(only := others[0]) is dict:
            own = {key: part for key, part in schema.items() if key not in ("anyOf", "oneOf")}
            is_lone_choice = "const" in only and len(options) == 1
            return schema if is_lone_choice else only | own
    return schema


def _choices(schema: Object) -> dict[str, str]:
    values, options = schema.get("enum"), schema.get("oneOf") or schema.get("anyOf")
    if type(values) is not list and schema.get("type") == "boolean":
        values = [True, False]
    if type(values) is list:
        options = [{"const": value} for value in values[: MAX_CHOICES + 1]]
    if type(options) is not list or len(options) > MAX_CHOICES:
        return {}
    if not all(type(option) is dict and "const" in option for option in options):
        return {}
    return {encode(option["const"]).decode(): _display_text(option.get("title", option["const"])) for option in options}


def _field_kind(schema: Object) -> FieldKind:
    kind, items = schema.get("type"), schema.get("items")
    if kind == "array" and type(items) is dict:
        choices = _choices(items)
        if items.get("type") == "string" or (choices and all(choice[0] == '"' for choice in choices)):
            return "lines"
    if kind in ("string", "number", "integer"):
        return "text" if kind == "string" else "number"
    may_be_text = kind is None or (type(kind) is list and "string" in kind)
    return "either" if may_be_text else "json"


def _display_text(value: Any) -> str:
    return value if type(value) is str else encode(value).decode()
