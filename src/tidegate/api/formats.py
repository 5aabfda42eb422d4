"""Converts tools, tool calls and results between MCP and the APIs of OpenAI and Anthropic."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tidegate.api.errors import TidegateError
from tidegate.api.results import block_text, content_blocks
from tidegate.api.values import to_gateway_json, to_model_json
from tidegate.catalog.public_names import safe_name
from tidegate.catalog.schema import tree
from tidegate.catalog.schema.repair_keywords import type_names
from tidegate.config.tools import TOOL_NAME
from tidegate.core.text import shorten
from tidegate.core.wire.codec import MalformedJson, Object, decode
from tidegate.core.wire.jsonrpc import MAX_REQUEST_DEPTH

_NO_OUTPUT = "(no output)"
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 5_000_000
_MAX_NAME_LENGTH = 64
_HASH_SUFFIX = re.compile(r"_[0-9a-f]{8}$")
# The catalog has already flattened any alternatives at the root. The gateway still enforces what is dropped here.
_UNSUPPORTED_ROOT_KEYWORDS = ("$schema", "enum", "const", "not")


class ToolCallRequest(NamedTuple):
    """A tool call as the model wrote it, with its arguments not yet checked."""

    id: str
    name: str
    arguments: Any
    is_cut_off: bool = False


class ModelFormat(Protocol):
    """How one vendor's API writes tools, calls and results."""

    def definition(self, tool: Object) -> Object:
        """Convert an MCP tool to an entry of the request's `tools`."""

    def parse_calls(self, reply: Any) -> list[ToolCallRequest]:
        """Return the calls in a model's reply. Raises `TidegateError` if the reply has another format."""

    def result_messages(self, answers: Sequence[tuple[ToolCallRequest, Object]]) -> list[Object]:
        """Convert calls and their MCP results to the messages that answer the reply."""


class OpenAIFormat:
    """The format of OpenAI's Chat Completions API."""

    def definition(self, tool: Object) -> Object:
        return {"type": "function", "function": _function_definition(tool, "parameters")}

    def parse_calls(self, reply: Any) -> list[ToolCallRequest]:
        choice = (_field(reply, "choices") or [reply])[0]
        message = _field(choice, "message") or choice
        calls = _field(message, "tool_calls")
        is_message = calls is not None or _field(message, "role") == "assistant"
        if not is_message or not isinstance(calls or [], list | tuple) or _has_tool_use_blocks(message):
            raise TidegateError("Give run_openai a chat completion, or its assistant message.")
        requests = []
        for call in calls or ():
            function = _field(call, "function")
            name, arguments = _field(function, "name"), _field(function, "arguments")
            requests.append(ToolCallRequest(_call_id(call), str(name or ""), arguments))
        return _mark_last_cut_off(requests) if _field(choice, "finish_reason") == "length" else requests

    def result_messages(self, answers: Sequence[tuple[ToolCallRequest, Object]]) -> list[Object]:
        messages = []
        for request, result in answers:
            text = "\n".join(map(block_text, content_blocks(result))) or _NO_OUTPUT
            content = to_model_json(f"Error: {text}" if result.get("isError") else text)
            messages.append({"role": "tool", "tool_call_id": request.id, "content": content})
        return messages


class AnthropicFormat:
    """The format of Anthropic's Messages API."""

    def definition(self, tool: Object) -> Object:
        return _function_definition(tool, "input_schema")

    def parse_calls(self, reply: Any) -> list[ToolCallRequest]:
        content = reply if isinstance(reply, list) else _field(reply, "content")
        if not isinstance(content, list | tuple | str) or _field(reply, "tool_calls"):
            raise TidegateError("Give run_anthropic an assistant message, or its content.")
        requests = [
            ToolCallRequest(_call_id(block), str(_field(block, "name") or ""), _field(block, "input"))
            for block in content
            if _field(block, "type") == "tool_use"
        ]
        is_cut = _field(reply, "stop_reason") in ("max_tokens", "model_context_window_exceeded")
        ends_in_call = requests and _field(content[-1], "type") == "tool_use"
        return _mark_last_cut_off(requests) if is_cut and ends_in_call else requests

    def result_messages(self, answers: Sequence[tuple[ToolCallRequest, Object]]) -> list[Object]:
        results = []
        for request, result in answers:
            is_error = bool(result.get("isError"))
            blocks = [_anthropic_block(block, is_error) for block in content_blocks(result)]
            # Anthropic's API rejects a blank text block, and an error that has no content.
            content = [block for block in blocks if block.get("text", "image").strip()]
            content = to_model_json(content or [{"type": "text", "text": _NO_OUTPUT}])
            results.append({"type": "tool_result", "tool_use_id": request.id, "content": content, "is_error": is_error})
        return [{"role": "user", "content": results}] if results else []


def function_name(tool_name: str) -> str:
    """Return a name for the tool that a model's API accepts. A name that had to change ends in a hash."""
    return tool_name if TOOL_NAME.fullmatch(tool_name) else safe_name(tool_name, _MAX_NAME_LENGTH)


def may_be_renamed(name: str) -> bool:
    """Whether `function_name` may have changed this name. If not, a call needs no lookup in the tool list."""
    return bool(_HASH_SUFFIX.search(name))


def parse_arguments(request: ToolCallRequest) -> Object:
    """Return a call's arguments as an object. Raises `TidegateError` with a message meant for the model."""
    retry_hint = "The call was not made. Make it again, with one JSON object as its arguments."
    arguments = request.arguments
    if request.is_cut_off:
        raise TidegateError(f"The reply reached its token limit within this call. {retry_hint}")
    if isinstance(arguments, str):
        try:
            arguments = decode(arguments.encode(errors="replace").strip() or b"{}", MAX_REQUEST_DEPTH)
        except MalformedJson as error:
            sent = shorten(arguments, 200)
            raise TidegateError(f"The arguments are not JSON ({error}): {sent}\n{retry_hint}") from None
    if arguments is not None and not isinstance(arguments, dict):
        raise TidegateError(f"The arguments are not an object. {retry_hint}")
    return to_gateway_json(arguments or {})


def _function_definition(tool: Object, schema_key: str) -> Object:
    schema = tool["inputSchema"]
    schema = to_model_json({key: schema[key] for key in schema if key not in _UNSUPPORTED_ROOT_KEYWORDS})
    for node in tree.walk(schema):
        if "array" in type_names(node):
            node.setdefault("items", {})
    description = to_model_json(tool.get("description") or tool.get("title") or "")
    return {"name": function_name(tool["name"]), "description": description, schema_key: schema}


def _anthropic_block(block: Object, is_error: bool) -> Object:
    is_image = block.get("type") == "image" and block.get("mimeType") in _IMAGE_TYPES
    if is_image and not is_error and 0 < len(block.get("data", "")) <= _MAX_IMAGE_BYTES:
        return {"type": "image", "source": {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}}
    return {"type": "text", "text": block_text(block)}


def _has_tool_use_blocks(message: Any) -> bool:
    """Whether a message has calls in Anthropic's format, which must not be mistaken for having no calls."""
    content = _field(message, "content")
    return isinstance(content, list) and any(_field(block, "type") == "tool_use" for block in content)


def _mark_last_cut_off(requests: list[ToolCallRequest]) -> list[ToolCallRequest]:
    """Mark the last call as cut off. Its arguments may be valid JSON, and still not be what the model meant."""
    return [*requests[:-1], *(last._replace(is_cut_off=True) for last in requests[-1:])]


def _call_id(call: Any) -> str:
    return str(_field(call, "id") or "")


def _field(source: Any, name: str) -> Any:
    """Read a field of either a dict or an SDK's object."""
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
