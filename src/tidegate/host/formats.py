"""OpenAI's and Anthropic's forms of a tool, a call and its result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tidegate.core.text import shortened
from tidegate.host.errors import TidegateError
from tidegate.host.functions import function_of
from tidegate.host.results import blocks_of, text_of
from tidegate.host.values import for_gateway, for_model
from tidegate.wire.codec import MalformedJson, Object, decode
from tidegate.wire.jsonrpc import MAX_REQUEST_DEPTH

_NOTHING = "(no output)"
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_LARGEST_IMAGE = 5_000_000


class Wish(NamedTuple):
    """A call as the model wrote it."""

    id: str
    name: str
    arguments: Any
    is_cut_off: bool = False


class Format(Protocol):
    def definition(self, tool: Object) -> Object: ...

    def wishes(self, reply: Any) -> list[Wish]: ...

    def messages(self, answers: Sequence[tuple[Wish, Object]]) -> list[Object]: ...


class OpenAI:
    """Chat Completions."""

    def definition(self, tool: Object) -> Object:
        one = function_of(tool)
        function = {"name": one.name, "description": one.description, "parameters": one.schema}
        return {"type": "function", "function": function}

    def wishes(self, reply: Any) -> list[Wish]:
        choice = (_field(reply, "choices") or [reply])[0]
        message = _field(choice, "message") or choice
        calls = _field(message, "tool_calls")
        is_message = calls is not None or _field(message, "role") == "assistant"
        if not is_message or not isinstance(calls or [], list | tuple) or _uses_tools(message):
            raise TidegateError("Give run_openai a chat completion, or its assistant message.")
        wishes = []
        for call in calls or ():
            function = _field(call, "function")
            name, arguments = _field(function, "name"), _field(function, "arguments")
            wishes.append(Wish(_id_of(call), str(name or ""), arguments))
        return _cut_off(wishes) if _field(choice, "finish_reason") == "length" else wishes

    def messages(self, answers: Sequence[tuple[Wish, Object]]) -> list[Object]:
        messages = []
        for wish, result in answers:
            text = "\n".join(map(text_of, blocks_of(result))) or _NOTHING
            content = for_model(f"Error: {text}" if result.get("isError") else text)
            messages.append({"role": "tool", "tool_call_id": wish.id, "content": content})
        return messages


class Anthropic:
    """Messages."""

    def definition(self, tool: Object) -> Object:
        one = function_of(tool)
        return {"name": one.name, "description": one.description, "input_schema": one.schema}

    def wishes(self, reply: Any) -> list[Wish]:
        content = reply if isinstance(reply, list) else _field(reply, "content")
        if not isinstance(content, list | tuple | str) or _field(reply, "tool_calls"):
            raise TidegateError("Give run_anthropic an assistant message, or its content.")
        wishes = [
            Wish(_id_of(block), str(_field(block, "name") or ""), _field(block, "input"))
            for block in content
            if _field(block, "type") == "tool_use"
        ]
        is_cut = _field(reply, "stop_reason") in ("max_tokens", "model_context_window_exceeded")
        ends_in_call = wishes and _field(content[-1], "type") == "tool_use"
        return _cut_off(wishes) if is_cut and ends_in_call else wishes

    def messages(self, answers: Sequence[tuple[Wish, Object]]) -> list[Object]:
        results = []
        for wish, result in answers:
            is_error = bool(result.get("isError"))
            blocks = [_anthropic_block(block, is_error) for block in blocks_of(result)]
            # The API refuses a blank text, and an error with no content.
            content = [one for one in blocks if one.get("text", "image").strip()]
            content = for_model(content or [{"type": "text", "text": _NOTHING}])
            answer = {"type": "tool_result", "tool_use_id": wish.id, "content": content}
            results.append(answer | {"is_error": is_error})
        return [{"role": "user", "content": results}] if results else []


def arguments_of(wish: Wish) -> Object:
    """Raises what the model is to be told."""
    again = "The call was not made. Make it again, with one JSON object as its arguments."
    given = wish.arguments
    if wish.is_cut_off:
        raise TidegateError(f"The reply reached its token limit within this call. {again}")
    if isinstance(given, str):
        try:
            given = decode(given.encode(errors="replace").strip() or b"{}", MAX_REQUEST_DEPTH)
        except MalformedJson as fault:
            sent = shortened(given, 200)
            raise TidegateError(f"The arguments are not JSON ({fault}): {sent}\n{again}") from None
    if given is not None and not isinstance(given, dict):
        raise TidegateError(f"The arguments are not an object. {again}")
    return for_gateway(given or {})


def _anthropic_block(block: Object, is_error: bool) -> Object:
    is_image = block.get("type") == "image" and block.get("mimeType") in _IMAGES
    if is_image and not is_error and 0 < len(block.get("data", "")) <= _LARGEST_IMAGE:
        source = {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}
        return {"type": "image", "source": source}
    return {"type": "text", "text": text_of(block)}


def _uses_tools(message: Any) -> bool:
    """In Anthropic's way. Its calls must not be taken for none."""
    content = _field(message, "content")
    return isinstance(content, list) and any(_field(one, "type") == "tool_use" for one in content)


def _cut_off(wishes: list[Wish]) -> list[Wish]:
    """What there is of the last call may be valid, and yet not what was meant."""
    return [*wishes[:-1], *(last._replace(is_cut_off=True) for last in wishes[-1:])]


def _id_of(call: Any) -> str:
    return str(_field(call, "id") or "")


def _field(holder: Any, name: str) -> Any:
    """Of a dict, or of an SDK's object."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
