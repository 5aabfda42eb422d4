"""Cutting content to a size: text between two characters, and anything else between two blocks."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.wire.codec import Object, encode

_AROUND_A_TEXT = len('{"type":"text","text":""},')
_LONGEST_CHARACTER = 4


class Place(NamedTuple):
    block: int = 0
    character: int = 0


def size_of(blocks: Sequence[Object], start: Place | None = None) -> int:
    first, skipped = start or Place()
    sizes = (
        _size(block, skipped if at == first else 0)
        for at, block in enumerate(blocks)
        if at >= first
    )
    return sum(sizes)


def take(
    blocks: Sequence[Object], start: Place, room: int, *, at_least_one: bool
) -> tuple[list[Object], Place | None]:
    """What fits from here on, and where the rest begins if there is any."""
    taken: list[Object] = []
    skipped = start.character
    for at in range(start.block, len(blocks)):
        block, text = blocks[at], _text_in(blocks[at])
        must = at_least_one and not taken
        if text is None:
            if (room := room - len(encode(block))) < 0 and not must:
                return taken, Place(at)
            taken.append(block)
        else:
            room -= _AROUND_A_TEXT
            part = _start_of(text, skipped, max(room, _LONGEST_CHARACTER if must else 0))
            if part or (not text and (room >= 0 or must)):
                taken.append(_with_text(block, part))
            if skipped + len(part) < len(text) or (room < 0 and not must and not text):
                return taken, Place(at, skipped + len(part))
            room -= len(_utf8(part))
        skipped = 0
    return taken, None


def _size(block: Object, skipped: int) -> int:
    text = _text_in(block)
    return len(encode(block)) if text is None else len(_utf8(text[skipped:]))


def _start_of(text: str, skipped: int, room: int) -> str:
    data = _utf8(text[skipped : skipped + room + 1])
    if len(data) > room:
        while room and data[room] & 0xC0 == 0x80:  # A continuation byte.
            room -= 1
    return data[:room].decode(errors="surrogatepass")


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text_in(block: Object) -> str | None:
    holder = block["resource"] if block["type"] == "resource" else block
    text = holder.get("text") if block["type"] in ("text", "resource") else None
    return text if type(text) is str else None


def _with_text(block: Object, text: str) -> Object:
    if block["type"] == "resource":
        return block | {"resource": block["resource"] | {"text": text}}
    return block | {"text": text}
