"""Reads all pages of a truncated result, and puts the server's result together again."""

from collections.abc import Awaitable, Callable

from tidegate.core.wire.codec import Object, decode
from tidegate.core.wire.content import is_media
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH
from tidegate.pipeline.output import notes
from tidegate.pipeline.output.notes import Remainder
from tidegate.pipeline.output.truncate import TRUNCATED_KEY, block_text, with_text

PAGE_LOST_MESSAGE = "The call has run, but the rest of its result could not be read."

CallTool = Callable[[Object], Awaitable[Object]]
"""Makes a `tools/call` with these params."""


class PageUnavailable(Exception):
    """The gateway refused a page. The message is its reason."""


def is_capped(result: Object) -> bool:
    return TRUNCATED_KEY in result.get("_meta", ())


async def reassemble_result(result: Object, call_tool: CallTool) -> Object:
    """Return the whole result. Each page is read by `tidegate__read_more`, so it is guarded and audited."""
    if not is_capped(result):
        return result
    blocks, truncation, after = notes.split_at_note(result)
    media = [block for block in blocks if is_media(block)] if truncation.media_positions else []
    if media:
        blocks = [block for block in blocks if not is_media(block)]
    blocks = await _read_remaining(blocks, truncation.text, call_tool)
    for at, block in zip(truncation.media_positions, media, strict=True):
        blocks.insert(at, block)
    meta = {key: value for key, value in result["_meta"].items() if key != TRUNCATED_KEY}
    result = result | {"content": blocks + after, "_meta": meta}
    if truncation.structure and "structuredContent" not in result:
        (as_json,) = await _read_remaining([], truncation.structure, call_tool)
        result["structuredContent"] = decode(as_json["text"].encode(), MAX_REPLY_DEPTH)
    return result


async def _read_remaining(blocks: list[Object], remainder: Remainder | None, call_tool: CallTool) -> list[Object]:
    pieces = [[block] for block in blocks]
    while remainder:
        page = await call_tool({"name": notes.READ_MORE_NAME, "arguments": {"cursor": remainder.cursor}})
        if page.get("isError"):
            raise PageUnavailable(page["content"][0]["text"])
        more, truncation, _ = notes.split_at_note(page)
        if remainder.is_mid_text:
            pieces[-1].append(more[0])
        pieces += [[block] for block in more[remainder.is_mid_text :]]
        remainder = truncation.text
    return list(map(_join_pieces, pieces))


def _join_pieces(pieces: list[Object]) -> Object:
    if len(pieces) == 1:
        return pieces[0]
    return with_text(pieces[0], "".join(block_text(piece) or "" for piece in pieces))
