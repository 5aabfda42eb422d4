"""The results of tool calls, and their conversion to text."""

from dataclasses import dataclass, field
from typing import Any

from tidegate.api.errors import TidegateError
from tidegate.core.verdict import VERDICT_KEY
from tidegate.core.wire.codec import Object, encode
from tidegate.core.wire.content import is_only_structured, readable_structure


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one tool call. Check `is_error`, and then read `text` or `data`."""

    name: str
    """The name of the tool that was called."""
    arguments: dict[str, Any]
    """The arguments that it was called with."""
    raw: dict[str, Any] = field(repr=False)
    """MCP's whole `CallToolResult`, with every field that it came with."""
    seconds: float
    """How long the call took, without the wait for earlier calls of a reply to be checked, or for `on_hold`."""
    conversation_id: str | None = None
    """The id of the call's conversation, if it was made in one."""

    @property
    def text(self) -> str:
        """The result as text. An image or other binary content appears as a note such as `[image/png, not shown]`."""
        return "\n".join(map(block_text, content_blocks(self.raw)))

    @property
    def data(self) -> Any:
        """The result's `structuredContent`, or None if it has none."""
        return self.raw.get("structuredContent")

    @property
    def is_error(self) -> bool:
        """Whether the tool failed, or the gateway stopped or held the call."""
        return self.raw.get("isError") is True

    @property
    def verdict(self) -> dict[str, Any] | None:
        """Why the gateway stopped or held the call, or None if it did neither."""
        verdict: Object | None = self.raw.get("_meta", {}).get(VERDICT_KEY)
        return verdict

    @property
    def is_held(self) -> bool:
        """Whether the call is waiting for a person's approval."""
        return self.verdict is not None and self.verdict.get("decision") == "hold"


@dataclass(frozen=True, kw_only=True)
class IncompleteResult(Result):
    """A capped result whose remaining pages could not be read.

    Reading `text` or `data` raises. `raw` is the first page, with the note that it was truncated.
    """

    problem: str

    @property
    def text(self) -> str:
        raise TidegateError(self.problem)

    @property
    def data(self) -> Any:
        raise TidegateError(self.problem)


@dataclass(frozen=True, kw_only=True)
class Step:
    """The outcome of the tool calls in one reply of a model, from `Host.run_openai` or `Host.run_anthropic`."""

    messages: list[Any]
    """The messages to add to the conversation after the reply itself. It is empty if the model called no tool."""
    results: list[Result]
    """A result for each call, in the model's order. Each call inside a `call_tools` has its own."""

    @property
    def held(self) -> list[Result]:
        """The results whose calls are waiting for a person's approval."""
        return [result for result in self.results if result.is_held]


def error_result(message: str) -> Object:
    return {"content": [{"type": "text", "text": message}], "isError": True}


def content_blocks(result: Object) -> list[Object]:
    """Return a result's content blocks. If the server sent no text, its structured content is added as text."""
    blocks: list[Object] = result.get("content") or []
    if is_only_structured(result := result | {"content": blocks}):
        return [{"type": "text", "text": encode(readable_structure(result)).decode()}, *blocks]
    return blocks


def block_text(block: Object) -> str:
    """Return a content block as text. Binary content is only named."""
    kind = block.get("type")
    if kind == "text":
        return str(block.get("text", ""))
    if kind == "resource_link":
        details = (block.get(key) for key in ("uri", "name", "description"))
        return f"[Resource: {', '.join(str(detail) for detail in details if detail)}]"
    if kind == "resource" and type(block := block.get("resource", {})) is dict:
        if "text" in block:
            return f"[Resource: {block.get('uri')}]\n{block['text']}"
        return f"[Resource: {block.get('uri')}, {block.get('mimeType') or 'bytes'}, not shown]"
    media_type = block.get("mimeType") if type(block) is dict else None
    return f"[{media_type or kind}, not shown]"
