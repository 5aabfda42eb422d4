"""A model's reply, put together from the chunks of its stream."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from tidegate.host.errors import TidegateError
from tidegate.host.formats import ToolCallRequest, parse_arguments
from tidegate.host.functions import function_name
from tidegate.host.values import to_model_json
from tidegate.wire.codec import Object, encode


@dataclass
class _StreamedCall:
    index: Any
    id: str
    name: str = ""
    arguments: str = ""
    extras: Object = field(default_factory=dict)

    def is_followed_by(self, call_id: str, name: str, arguments: object) -> bool:
        """Whether a part with a name begins another call, and does not just repeat this one's."""
        if self.name and call_id and self.id not in ("", call_id):
            return True
        return bool(arguments or name != self.name) and _is_complete_json(self.arguments)


class ModelReply:
    def __init__(self) -> None:
        self.text = ""
        self.finish_reason: str | None = None
        self.usage: Object | None = None
        self._reasoning = ""
        self._calls: list[_StreamedCall] = []

    @property
    def size(self) -> int:
        calls = sum(100 + len(call.arguments) + len(call.name) for call in self._calls)
        return len(self.text) + len(self._reasoning) + calls

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def add_chunk(self, chunk: Object) -> str:
        """Gives the text that is new. A chunk of another shape raises TypeError or the like."""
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
        """Some servers give calls no id, or the same one each time."""
        for call in self._calls:
            if not call.id or call.id in used_ids:
                call.id = f"call_{secrets.token_hex(8)}"
            used_ids.add(call.id)

    def as_choice(self) -> Object:
        """With its calls as the model wrote them."""
        calls = [_tool_call_json(call, call.name, call.arguments) for call in self._calls]
        return {"message": {"tool_calls": calls}, "finish_reason": self.finish_reason}

    def as_message(self) -> Object:
        """For the history, which servers refuse if a call's name or arguments are malformed."""
        message: Object = {"role": "assistant", "content": self.text or "(no answer)"}
        if self._calls:
            calls = [
                _tool_call_json(call, function_name(call.name), _valid_arguments(call))
                for call in self._calls
            ]
            message |= {"content": self.text or None, "tool_calls": calls}
            # Some reasoning models refuse to go on without their own thoughts.
            message |= {"reasoning_content": self._reasoning} if self._reasoning else {}
        readable: Object = to_model_json(message)
        return readable

    def _add_call_delta(self, part: Object) -> None:
        """Servers variously leave out the index or the id, or give every call the same."""
        index, call_id, function = (
            part.get("index"),
            part.get("id") or "",
            part.get("function") or {},
        )
        call = next((one for one in reversed(self._calls) if index in (None, one.index)), None)
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if call is None or (name and call.is_followed_by(call_id, name, arguments)):
            self._calls.append(call := _StreamedCall(index, ""))
        call.id = call.id or str(call_id)
        call.name += "" if name == call.name else name
        call.arguments += arguments if type(arguments) is str else encode(arguments).decode()
        if part.get("extra_content"):
            call.extras["extra_content"] = part["extra_content"]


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
        return (
            call.arguments
            if parse_arguments(ToolCallRequest(call.id, call.name, call.arguments))
            else "{}"
        )
    except TidegateError:
        return "{}"
