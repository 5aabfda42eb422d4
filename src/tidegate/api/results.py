"""What calls come to."""

from dataclasses import dataclass, field
from typing import Any

from tidegate.api.errors import TidegateError
from tidegate.core.verdict import VERDICT_KEY
from tidegate.core.wire.codec import Object, encode
from tidegate.core.wire.content import is_only_structured, readable_structure


@dataclass(frozen=True, kw_only=True)
class Result:
    """One call of a tool, and its outcome."""

    name: str
    arguments: dict[str, Any]
    raw: dict[str, Any] = field(repr=False)
    """MCP's `CallToolResult`, with every field that it came with."""
    seconds: float
    """Without the wait for its turn, or for `on_hold`."""

    @property
    def text(self) -> str:
        """All of its text. An image or other bytes are only named."""
        return "\n".join(map(block_text, content_blocks(self.raw)))

    @property
    def data(self) -> Any:
        """The `structuredContent`, or None."""
        return self.raw.get("structuredContent")

    @property
    def is_error(self) -> bool:
        """Whether the tool failed, or the gateway stopped or held the call."""
        return self.raw.get("isError") is True

    @property
    def verdict(self) -> dict[str, Any] | None:
        """Why the gateway stopped the call, if it did."""
        verdict: Object | None = self.raw.get("_meta", {}).get(VERDICT_KEY)
        return verdict

    @property
    def is_held(self) -> bool:
        """Whether it waits for a person."""
        return self.verdict is not None and self.verdict.get("decision") == "hold"


@dataclass(frozen=True, kw_only=True)
class IncompleteResult(Result):
    """A capped result whose rest could not be read. `raw` is its first page, with the note."""

    problem: str

    @property
    def text(self) -> str:
        raise TidegateError(self.problem)

    @property
    def data(self) -> Any:
        raise TidegateError(self.problem)


@dataclass(frozen=True, kw_only=True)
class Step:
    """The calls in one reply of a model, once they have run."""

    messages: list[Any]
    """To send after the reply itself. Empty if it made no call."""
    results: list[Result]
    """In the model's order, with one for each call inside a `call_tools`."""

    @property
    def held(self) -> list[Result]:
        """Those of the results that wait for a person."""
        return [result for result in self.results if result.is_held]


def error_result(message: str) -> Object:
    return {"content": [{"type": "text", "text": message}], "isError": True}


def content_blocks(result: Object) -> list[Object]:
    """With the structured content as text, where the server has sent no text beside it."""
    blocks: list[Object] = result.get("content") or []
    if is_only_structured(result := result | {"content": blocks}):
        return [{"type": "text", "text": encode(readable_structure(result)).decode()}, *blocks]
    return blocks


def block_text(block: Object) -> str:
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
