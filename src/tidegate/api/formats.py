"""OpenAI's and Anthropic's forms of a tool, a call and its result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tidegate.api.errors import TidegateError
from tidegate.api.functions import tool_to_function
from tidegate.api.results import block_text, content_blocks
from tidegate.api.values import to_gateway_json, to_model_json
from tidegate.core.text import shorten
from tidegate.core.wire.codec import MalformedJson, Object, decode
from tidegate.core.wire.jsonrpc import MAX_REQUEST_DEPTH

_NO_OUTPUT = "(no output)"
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 5_000_000


class ToolCallRequest(NamedTuple):
    """A call as the model wrote it."""

    id: str
    name: str
    arguments: Any
    is_cut_off: bool = False


class ModelFormat(Protocol):
    def definition(self, tool: Object) -> Object: ...

    def parse_calls(self, reply: Any) -> list[ToolCallRequest]: ...

    def result_messages(self, answers: Sequence[tuple[ToolCallRequest, Object]]) -> list[Object]: ...


class OpenAIFormat:
    """Chat Completions."""

    def definition(self, tool: Object) -> Object:
        spec = tool_to_function(tool)
        function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
        return {"type": "function", "function": function}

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
    """Messages."""

    def definition(self, tool: Object) -> Object:
        spec = tool_to_function(tool)
        return {"name": spec.name, "description": spec.description, "input_schema": spec.schema}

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
            # The API refuses a blank text, and an error with no content.
            content = [one for one in blocks if one.get("text", "image").strip()]
            content = to_model_json(content or [{"type": "text", "text": _NO_OUTPUT}])
            answer = {"type": "tool_result", "tool_use_id": request.id, "content": content}
            results.append(answer | {"is_error": is_error})
        return [{"role": "user", "content": results}] if results else []


def parse_arguments(request: ToolCallRequest) -> Object:
    """Raises what the model is to be told."""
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


def _anthropic_block(block: Object, is_error: bool) -> Object:
    is_image = block.get("type") == "image" and block.get("mimeType") in _IMAGE_TYPES
    if is_image and not is_error and 0 < len(block.get("data", "")) <= _MAX_IMAGE_BYTES:
        source = {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}
        return {"type": "image", "source": source}
    return {"type": "text", "text": block_text(block)}


def _has_tool_use_blocks(message: Any) -> bool:
    """In Anthropic's way. Its calls must not be taken for none."""
    content = _field(message, "content")
    return isinstance(content, list) and any(_field(block, "type") == "tool_use" for block in content)


def _mark_last_cut_off(requests: list[ToolCallRequest]) -> list[ToolCallRequest]:
    """What there is of the last call may be valid, and yet not what was meant."""
    return [*requests[:-1], *(last._replace(is_cut_off=True) for last in requests[-1:])]


def _call_id(call: Any) -> str:
    return str(_field(call, "id") or "")


def _field(source: Any, name: str) -> Any:
    """Of a dict, or of an SDK's object."""
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
