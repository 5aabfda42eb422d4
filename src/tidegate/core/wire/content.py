"""The two forms of a tool's result: content blocks, and structured content."""

from itertools import repeat
from typing import Any

from tidegate.core.wire.codec import Object

_SAME_BYTES = "[the bytes that are attached to this result]"
REMOVAL_NOTICE = "[Tidegate has replaced "
"""How the notice of a masked value begins. It says nothing of what the server answered."""
_SHORTEST_COPY = 64
"""A shorter string may equal a block's base64 by chance."""


def media_data(block: Object) -> str | None:
    """The base64 of an image, audio or an embedded blob. None for any other block."""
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
    """The structured content, with a few words in place of each copy of a block's base64."""
    found = map(media_data, result["content"])
    copies = {data for data in found if data and len(data) >= _SHORTEST_COPY}
    return _replaced(result["structuredContent"], copies) if copies else result["structuredContent"]


def _replaced(value: Any, copies: set[str]) -> Any:
    """With `map`, so that a level of nesting costs one frame."""
    if type(value) is dict:
        return dict(zip(value, map(_replaced, value.values(), repeat(copies)), strict=True))
    if type(value) is list:
        return list(map(_replaced, value, repeat(copies)))
    return _SAME_BYTES if type(value) is str and value in copies else value
