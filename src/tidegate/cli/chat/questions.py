"""Asks the person the questions that servers send during a call: forms, links and sampling requests."""

from typing import Any
from urllib.parse import urlsplit

from tidegate.admin.console.schema_form import SchemaField, fields_for, parse_form, parse_json
from tidegate.api.handlers import Question
from tidegate.api.results import block_text
from tidegate.catalog.arguments import ArgumentChecker
from tidegate.cli.chat.provider import ModelClient, ModelError
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.core.errors import UserError
from tidegate.core.hosts import is_http_url
from tidegate.core.text import escape_invisible, printable, shorten
from tidegate.core.value_display import quoted_lines
from tidegate.core.wire.codec import Object
from tidegate.core.wire.questions import blocks_in

_MAX_SAMPLING_TOKENS = 4096

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class QuestionPrompter:
    """The handlers for servers' questions. They ask one question at a time."""

    def __init__(self, terminal: ChatTerminal, model_client: ModelClient) -> None:
        self._terminal = terminal
        self._model_client = model_client

    async def on_form(self, question: Question) -> Object | None:
        async with self._terminal.exclusive_prompt():
            self._print_request(question, "asks you", {"message": question.params.get("message", "")})
            return await prompt_form(self._terminal, question.params["requestedSchema"])

    async def on_link(self, question: Question) -> bool:
        """Show a link, and ask whether to go on. The person opens it: the chat never fetches it."""
        url = question.params["url"]
        async with self._terminal.exclusive_prompt():
            shown = {"message": question.params["message"], "link": url}
            self._print_request(question, "asks you to open a link", shown)
            if not is_http_url(url):
                self._terminal.print_lines("That is no web address, so it was declined.")
                return False
            host = urlsplit(url).hostname or ""
            if not host.isascii() or "xn--" in host:
                self._terminal.print_lines("Take care: its host has letters that can pass for others.")
            prompt = f"It leads to {escape_invisible(host)}. Open it in your browser. Go on?"
            return await self._terminal.choose(prompt, "yes") == "yes"

    async def on_sampling(self, question: Question) -> Object | None:
        """Ask the model for the server, if the person agrees. The model gets neither the history nor any tool."""
        params, terminal = question.params, self._terminal
        messages, limit = _to_chat_messages(params), _MAX_SAMPLING_TOKENS
        if type(requested := params.get("maxTokens")) is int and requested > 0:
            limit = min(requested, limit)
        async with terminal.exclusive_prompt():
            shown = [{message["role"]: message["content"]} for message in messages]
            self._print_request(question, f"wants up to {limit:,} tokens from the model", *shown)
            if await terminal.choose("Ask the model, and give the server its answer?", "yes") == "no":
                return None
            try:
                reply = await self._model_client.complete(messages, [], max_tokens=limit)
            except ModelError as error:
                terminal.print_lines(str(error))
                return None
            terminal.print_lines(*quoted_lines({"answer": reply.text}))
        return {
            "role": "assistant",
            "content": {"type": "text", "text": reply.text},
            "model": self._model_client.endpoint.model,
            "stopReason": "maxTokens" if reply.finish_reason == "length" else "endTurn",
        }

    def _print_request(self, question: Question, action: str, *parts: Object) -> None:
        who = f"The server of {printable(question.name)}" if question.name else "A server"
        self._terminal.print_lines("", f"{who} {action}:", *(line for part in parts for line in quoted_lines(part)))


def _to_chat_messages(params: Object) -> list[Object]:
    system = params.get("systemPrompt")
    messages = [{"role": "system", "content": str(system)}] if system else []
    return messages + [{"role": role, "content": text} for role, text in map(role_and_text, params["messages"])]


def role_and_text(message: Object) -> tuple[str, str]:
    """Return the role and the text of an MCP message. The role is never `system`, whatever the server sent."""
    role = "assistant" if message.get("role") == "assistant" else "user"
    return role, "\n".join(map(block_text, blocks_in(message)))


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
