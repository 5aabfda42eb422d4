"""Telling that a result was capped: in a note for a model, and in `_meta` for a program."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.pipeline.output.structure import TRUNCATED
from tidegate.wire.codec import Object

READ_MORE_NAME = "tidegate__read_more"


class Rest(NamedTuple):
    """What a cursor leads to."""

    cursor: str
    size: int
    is_mid_text: bool = False
    """Whether its first block continues the last one before the note."""


class Cut(NamedTuple):
    """How a page differs from the server's result."""

    text: Rest | None = None
    structure: Rest | None = None
    """The structured content, as JSON text."""
    media_at: Sequence[int] = ()
    """If any was moved, the index of each media block in the server's content."""


def noted(result: Object, blocks: list[Object], cut: Cut, after: list[Object]) -> Object:
    """The result with these blocks as its content, and between them the note on the cut."""
    if not (rest := cut.text or cut.structure):
        return result | {"content": blocks + after}
    told: Object = {"remainingBytes": rest.size, "cursor": rest.cursor}
    if rest.is_mid_text:
        told["midText"] = True
    if cut.structure:
        told |= {"structuredCursor": cut.structure.cursor, "structuredBytes": cut.structure.size}
    if cut.media_at:
        told["mediaAt"] = list(cut.media_at)
    note = {"type": "text", "text": f"[{_note(cut, rest, 'structuredContent' in result)}]"}
    meta = result.get("_meta", {}) | {TRUNCATED: told}
    return result | {"content": [*blocks, note, *after], "_meta": meta}


def split(result: Object) -> tuple[list[Object], Cut, list[Object]]:
    """The reverse of `noted`: the blocks before the note, the cut, and those after it."""
    blocks, told = result["content"], result.get("_meta", {}).get(TRUNCATED)
    if not told:
        return blocks, Cut(), []
    cursor, text, structure = told["cursor"], None, None
    if cursor != told.get("structuredCursor"):
        text = Rest(cursor, told["remainingBytes"], "midText" in told)
    if "structuredCursor" in told:
        structure = Rest(told["structuredCursor"], told["structuredBytes"])
    at = max(at for at, one in enumerate(blocks) if one["type"] == "text" and cursor in one["text"])
    return blocks[:at], Cut(text, structure, told.get("mediaAt", ())), blocks[at + 1 :]


def _note(cut: Cut, rest: Rest, has_structure: bool) -> str:
    call = f'call {READ_MORE_NAME} with {{"cursor": "{rest.cursor}"}}.'
    if not cut.text and has_structure:
        return f"This result is structured content, too long to repeat here. For its JSON, {call}"
    if not cut.text:
        left_out = f"its structured content, of {rest.size} bytes, is left out"
        return f"This result is truncated: {left_out}. For that as JSON, {call}"
    said = f"This result is truncated: {rest.size} more bytes follow. For the next part, {call}"
    if has_structure:
        said += " Its structured content is whole."
    elif cut.structure:
        said += f' Its structured content is left out: "{cut.structure.cursor}" gives it as JSON.'
    if cut.media_at:
        said += " Its images, audio and blobs are all here, some ahead of their place in the text."
    return said
