"""Fills in a server's form at the terminal, one field at a time."""

from typing import Any

from tidegate.admin.console.schema_form import SchemaField, fields_for, parse_form, parse_json
from tidegate.catalog.arguments import ArgumentChecker
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.core.errors import UserError
from tidegate.core.text import printable, shorten
from tidegate.core.value_display import quoted_lines
from tidegate.core.wire.codec import Object

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


async def prompt_form(terminal: ChatTerminal, schema: Object) -> Object | None:
    """Ask for each field, and then for confirmation. Returns the values, or None if the person declines."""
    while True:
        values: Object = {}
        try:
            for field in fields_for(schema):
                values |= await _prompt_field(terminal, field)
        except EOFError:
            return None
        terminal.print_lines(*quoted_lines(values) if values else ())
        choice = await terminal.choose("Send this answer? `e` edits it.", "yes", "edit")
        if choice != "edit":
            return values if choice == "yes" else None


async def _prompt_field(terminal: ChatTerminal, field: SchemaField) -> Object:
    """Ask until the value is valid. Returns `{key: value}`, or `{}` if skipped. Ctrl-D raises `EOFError`."""
    schema, choices = field.schema, _field_choices(field)
    if description := schema.get("description"):
        terminal.print_lines(f"  {printable(shorten(str(description), 500))}")
    for number, label in enumerate(choices.values(), 1):
        terminal.print_lines(f"    {number}. {printable(label)}")
    checker = ArgumentChecker({"type": "object", "properties": {field.key: schema}})
    while (typed := await terminal.read_line(_field_prompt(field))) is not None:
        try:
            if typed.strip():
                value = {field.key: _parse_value(field, typed.strip(), choices)}
            elif field.default:
                value = {field.key: schema["default"]}
            elif field.is_required:
                raise UserError("This is required. Ctrl-D declines the whole form.")
            else:
                return {}
            if problem := checker.error_message(value):
                raise UserError(problem)
            return value
        except UserError as error:
            terminal.print_lines(f"  {printable(str(error))}")
    raise EOFError


def _field_prompt(field: SchemaField) -> str:
    kind = field.schema.get("type")
    hints = [
        {"boolean": "y/n", "array": "several, with commas", "string": ""}.get(str(kind), kind),
        field.schema.get("format"),
        f"default {field.default}" if field.default else "" if field.is_required else "optional",
    ]
    hint = ", ".join(map(str, filter(None, hints)))
    label = shorten(str(field.schema.get("title") or field.key), 200)
    return printable(f"  {label} ({hint}): " if hint else f"  {label}: ")


def _field_choices(field: SchemaField) -> dict[str, str]:
    """Return the label of each choice, by the choice's value as JSON text."""
    schema = field.schema
    if schema.get("type") == "array":
        return fields_for({"properties": {"item": schema.get("items")}})[0].choices
    names = schema.get("enumNames")
    if type(names) is list and len(names) == len(field.choices):
        return dict(zip(field.choices, map(str, names), strict=True))
    return {} if schema.get("type") == "boolean" else field.choices


def _parse_value(field: SchemaField, typed: str, choices: dict[str, str]) -> Any:
    if field.schema.get("type") == "boolean":
        if typed.lower() not in _BOOLEANS:
            raise UserError("Type y or n.")
        return _BOOLEANS[typed.lower()]
    if field.schema.get("type") == "array":
        parts = [part.strip() for part in typed.split(",") if part.strip()]
        return [_parse_choice(part, choices) if choices else part for part in parts]
    if choices:
        return _parse_choice(typed, choices)
    return parse_form([field], {field.name: typed}).get(field.key)


def _parse_choice(typed: str, choices: dict[str, str]) -> Any:
    """Return the choice whose value, label or number was typed."""
    values = {text: parse_json("choice", text) for text in choices}
    by_number = {str(number): text for number, text in enumerate(choices, 1)}
    by_name = {str(name).lower(): text for text in choices for name in (values[text], choices[text])}
    if (text := (by_number | by_name).get(typed.lower())) is None:
        raise UserError("Type one of the choices, or its number.")
    return values[text]
