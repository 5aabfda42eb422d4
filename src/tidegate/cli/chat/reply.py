"""Assembles a model's reply from the chunks of its stream, and tolerates the quirks of compatible servers."""

import json
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import httpx2
import openai

from tidegate.api.errors import TidegateError
from tidegate.api.formats import ToolCallRequest, function_name, parse_arguments
from tidegate.api.values import to_model_json
from tidegate.core.wire.codec import Object, encode

_MAX_BODY_BYTES = 32_000_000


class BrokenReplyError(Exception):
    """The reply is incomplete or malformed, and can be requested again."""


@dataclass
class _StreamedCall:
    index: Any
    id: str
    name: str = ""
    arguments: str = ""
    extras: Object = field(default_factory=dict)

    def is_followed_by(self, call_id: str, name: str, arguments: object) -> bool:
        """Whether a delta that has a name starts another call, rather than repeating the name of this one."""
        if self.name and call_id and self.id not in ("", call_id):
            return True
        return bool(arguments or name != self.name) and _is_complete_json(self.arguments)


class ModelReply:
    """The text and the tool calls that have arrived so far."""

    def __init__(self) -> None:
        self.text = ""
        self.finish_reason: str | None = None
        self.usage: Object | None = None
        self._reasoning = ""
        self._calls: list[_StreamedCall] = []

    @property
    def size(self) -> int:
        """The approximate number of characters, for detecting a reply that never ends."""
        calls = sum(100 + len(call.arguments) + len(call.name) for call in self._calls)
        return len(self.text) + len(self._reasoning) + calls

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def add_chunk(self, chunk: Object) -> str:
        """Add a chunk, and return its new text. A malformed chunk raises `TypeError` or a similar built-in error."""
        self.usage = chunk.get("usage") or self.usage
        choice = (chunk.get("choices") or [{}])[0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        for part in delta.get("tool_calls") or ():
            self._add_call_delta(part)
        self._reasoning += delta.get("reasoning_content") or ""
        text = delta.get("content") or delta.get("refusal") or ""
        if type(text) is list:
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        self.text += text
        return str(text)

    def assign_call_ids(self, used_ids: set[str]) -> None:
        """Give each call a unique id. Some servers send no id, or the same id each time."""
        for call in self._calls:
            if not call.id or call.id in used_ids:
                call.id = f"call_{secrets.token_hex(8)}"
            used_ids.add(call.id)

    def as_choice(self) -> Object:
        """Return the reply as a `choice` to run, with its calls exactly as the model wrote them."""
        calls = [_tool_call_json(call, call.name, call.arguments) for call in self._calls]
        return {"message": {"tool_calls": calls}, "finish_reason": self.finish_reason}

    def as_message(self) -> Object:
        """Return the reply as a message for the history.

        A call's malformed name or arguments are replaced, since servers reject a history that has them.
        """
        message: Object = {"role": "assistant", "content": self.text or "(no answer)"}
        if self._calls:
            calls = [_tool_call_json(call, function_name(call.name), _valid_arguments(call)) for call in self._calls]
            message |= {"content": self.text or None, "tool_calls": calls}
            # Some reasoning models reject a history that lacks their own reasoning.
            message |= {"reasoning_content": self._reasoning} if self._reasoning else {}
        readable: Object = to_model_json(message)
        return readable

    def _add_call_delta(self, part: Object) -> None:
        """Add a fragment of a tool call. Some servers omit the index or the id, or give every call the same one."""
        index, call_id, function = part.get("index"), part.get("id") or "", part.get("function") or {}
        call = next((earlier for earlier in reversed(self._calls) if index in (None, earlier.index)), None)
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if call is None or (name and call.is_followed_by(call_id, name, arguments)):
            self._calls.append(call := _StreamedCall(index, ""))
        call.id = call.id or str(call_id)
        call.name += "" if name == call.name else name
        call.arguments += arguments if type(arguments) is str else encode(arguments).decode()
        if part.get("extra_content"):
            call.extras["extra_content"] = part["extra_content"]


async def iter_chunks(stream: openai.AsyncStream[Any]) -> AsyncIterator[Any]:
    """Yield the chunks of a response. If the server sent a whole completion instead, it becomes one chunk.

    A malformed response raises `ValueError` or a similar built-in error.
    """
    response = stream.response
    if "/json" in response.headers.get("content-type", "").lower():
        if (body := await _read_body(response)).lstrip().startswith(b"{"):
            yield _as_chunk(json.loads(body))
            return
        # It is an event stream with the wrong content type. Put the body back for the SDK to read.
        stream.response = httpx2.Response(200, content=body, request=response.request)
    async for chunk in stream:
        yield chunk


async def _read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    try:
        async for part in response.aiter_bytes():
            body += part
            if len(body) > _MAX_BODY_BYTES:
                raise BrokenReplyError("it does not end")
    except httpx2.RequestError:
        raise BrokenReplyError("the connection was lost") from None
    return bytes(body)


def _as_chunk(completion: Object) -> Object:
    if error := completion.get("error"):
        raise BrokenReplyError(error.get("message") or error if type(error) is dict else error)
    choice = completion["choices"][0]
    message = choice["message"]
    calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
    delta, finish_reason = message | {"tool_calls": calls}, choice.get("finish_reason") or "stop"
    return completion | {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def _is_complete_json(arguments: str) -> bool:
    try:
        return arguments.endswith("}") and type(json.loads(arguments)) is dict
    except (ValueError, RecursionError):
        return False


def _tool_call_json(call: _StreamedCall, name: str, arguments: str) -> Object:
    function = {"name": name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function} | call.extras


def _valid_arguments(call: _StreamedCall) -> str:
    try:
        return call.arguments if parse_arguments(ToolCallRequest(call.id, call.name, call.arguments)) else "{}"
    except TidegateError:
        return "{}"
