"""Writes and reads back the truncation notice: a text block for a model, and `_meta` for a program."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.core.wire.codec import Object
from tidegate.pipeline.output.truncate import TRUNCATED_KEY

READ_MORE_NAME = "tidegate__read_more"


class Remainder(NamedTuple):
    """A cursor, and the number of bytes that are left from there."""

    cursor: str
    size: int
    is_mid_text: bool = False
    """Whether its first block continues the last one before the note."""


class Truncation(NamedTuple):
    """What a page lacks of the server's result, or has in another order."""

    text: Remainder | None = None
    structure: Remainder | None = None
    """The structured content, as JSON text."""
    media_positions: Sequence[int] = ()
    """If any media block was moved, the index of each one in the server's content."""


def add_note(result: Object, blocks: list[Object], truncation: Truncation, after: list[Object]) -> Object:
    """Return a copy of the result whose content is `blocks`, the note if anything was cut, and `after`."""
    if not (remainder := truncation.text or truncation.structure):
        return result | {"content": blocks + after}
    info: Object = {"remainingBytes": remainder.size, "cursor": remainder.cursor}
    if remainder.is_mid_text:
        info["midText"] = True
    if truncation.structure:
        info |= {"structuredCursor": truncation.structure.cursor, "structuredBytes": truncation.structure.size}
    if truncation.media_positions:
        info["mediaAt"] = list(truncation.media_positions)
    note = {"type": "text", "text": f"[{_note_text(truncation, remainder, 'structuredContent' in result)}]"}
    meta = result.get("_meta", {}) | {TRUNCATED_KEY: info}
    return result | {"content": [*blocks, note, *after], "_meta": meta}


def split_at_note(result: Object) -> tuple[list[Object], Truncation, list[Object]]:
    """Undo `add_note`: return the blocks before the note, the truncation, and the blocks after the note."""
    blocks, info = result["content"], result.get("_meta", {}).get(TRUNCATED_KEY)
    if not info:
        return blocks, Truncation(), []
    cursor, text, structure = info["cursor"], None, None
    if cursor != info.get("structuredCursor"):
        text = Remainder(cursor, info["remainingBytes"], "midText" in info)
    if "structuredCursor" in info:
        structure = Remainder(info["structuredCursor"], info["structuredBytes"])
    at = max(at for at, block in enumerate(blocks) if block["type"] == "text" and cursor in block["text"])
    return blocks[:at], Truncation(text, structure, info.get("mediaAt", ())), blocks[at + 1 :]


def _note_text(truncation: Truncation, remainder: Remainder, has_structure: bool) -> str:
    call = f'call {READ_MORE_NAME} with {{"cursor": "{remainder.cursor}"}}.'
    if not truncation.text and has_structure:
        return f"This result is structured content, too long to repeat here. For its JSON, {call}"
    if not truncation.text:
        left_out = f"its structured content, of {remainder.size} bytes, is left out"
        return f"This result is truncated: {left_out}. For that as JSON, {call}"
    text = f"This result is truncated: {remainder.size} more bytes follow. For the next part, {call}"
    if has_structure:
        text += " Its structured content is whole."
    elif truncation.structure:
        text += f' Its structured content is left out: "{truncation.structure.cursor}" gives it as JSON.'
    if truncation.media_positions:
        text += " Its images, audio and blobs are all here, some ahead of their place in the text."
    return text
