"""Reading a capped result's pages, and putting the server's result together again."""

from collections.abc import Awaitable, Callable

from tidegate.pipeline.output import notes
from tidegate.pipeline.output.cutting import text_in, with_text
from tidegate.pipeline.output.notes import Rest
from tidegate.pipeline.output.structure import TRUNCATED
from tidegate.wire.codec import Object, decode
from tidegate.wire.content import is_media
from tidegate.wire.jsonrpc import MAX_REPLY_DEPTH

LOST = "The call has run, but the rest of its result could not be read."

CallTool = Callable[[Object], Awaitable[Object]]
"""Takes the params of a `tools/call`."""


class RestLost(Exception):
    """The gateway refused a page. The message is its reason."""


def is_capped(result: Object) -> bool:
    return TRUNCATED in result.get("_meta", ())


async def whole(result: Object, call_tool: CallTool) -> Object:
    """Each page is an ordinary call of `tidegate__read_more`, so it is guarded and recorded."""
    if not is_capped(result):
        return result
    blocks, cut, after = notes.split(result)
    media = [block for block in blocks if is_media(block)] if cut.media_at else []
    if media:
        blocks = [block for block in blocks if not is_media(block)]
    blocks = await _read_on(blocks, cut.text, call_tool)
    for at, block in zip(cut.media_at, media, strict=True):
        blocks.insert(at, block)
    meta = {key: value for key, value in result["_meta"].items() if key != TRUNCATED}
    result = result | {"content": blocks + after, "_meta": meta}
    if cut.structure and "structuredContent" not in result:
        (as_json,) = await _read_on([], cut.structure, call_tool)
        result["structuredContent"] = decode(as_json["text"].encode(), MAX_REPLY_DEPTH)
    return result


async def _read_on(blocks: list[Object], rest: Rest | None, call_tool: CallTool) -> list[Object]:
    pieces = [[block] for block in blocks]
    while rest:
        page = await call_tool({"name": notes.READ_MORE_NAME, "arguments": {"cursor": rest.cursor}})
        if page.get("isError"):
            raise RestLost(page["content"][0]["text"])
        more, cut, _ = notes.split(page)
        if rest.is_mid_text:
            pieces[-1].append(more[0])
        pieces += [[block] for block in more[rest.is_mid_text :]]
        rest = cut.text
    return list(map(_joined, pieces))


def _joined(pieces: list[Object]) -> Object:
    if len(pieces) == 1:
        return pieces[0]
    return with_text(pieces[0], "".join(text_in(piece) or "" for piece in pieces))
