"""Reads the two forms of a tool's result: content blocks, and structured content."""

from itertools import repeat
from typing import Any

from tidegate.core.wire.codec import Object

_SAME_BYTES = "[the bytes that are attached to this result]"
REMOVAL_NOTICE = "[Tidegate has replaced "
"""The start of the notice that a value was masked. That notice does not count as the server's text."""
_SHORTEST_COPY = 64
"""A shorter string may equal a block's base64 by chance."""


def media_data(block: Object) -> str | None:
    """Return the base64 of an image, audio or an embedded blob, or None for any other block."""
    data = None
    if block["type"] in ("image", "audio"):
        data = block["data"]
    elif block["type"] == "resource" and "text" not in block["resource"]:
        data = block["resource"]["blob"]
    return data


def is_media(block: Object) -> bool:
    return media_data(block) is not None


def is_only_structured(result: Object) -> bool:
    """Whether a reader of text alone would miss what the result says."""
    texts = (one["text"] for one in result["content"] if one["type"] == "text")
    return "structuredContent" in result and all(not text or text.startswith(REMOVAL_NOTICE) for text in texts)


def readable_structure(result: Object) -> Any:
    """Return the structured content, with a few words in place of each copy of a block's base64."""
    found = map(media_data, result["content"])
    copies = {data for data in found if data and len(data) >= _SHORTEST_COPY}
    return _replaced(result["structuredContent"], copies) if copies else result["structuredContent"]


def _replaced(value: Any, copies: set[str]) -> Any:
    """Replace the copies. It uses `map`, so that a level of nesting costs one stack frame."""
    if type(value) is dict:
        return dict(zip(value, map(_replaced, value.values(), repeat(copies)), strict=True))
    if type(value) is list:
        return list(map(_replaced, value, repeat(copies)))
    return _SAME_BYTES if type(value) is str and value in copies else value
