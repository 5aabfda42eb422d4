"""Measuring content, and cutting it between two characters or two blocks. Media take no room."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.wire.codec import Object, encode
from tidegate.wire.content import is_media

_LONGEST_CHARACTER = 4


class Place(NamedTuple):
    block: int = 0
    character: int = 0


def bytes_in(blocks: Sequence[Object]) -> int:
    return sum(map(_size, blocks))


def size_of(blocks: Sequence[Object]) -> int:
    """What counts against a cap: the bytes, resources' URIs and a line break between blocks."""
    return max(bytes_in(blocks) + sum(map(_overhead, blocks)) - 1, 0)


def take(
    blocks: Sequence[Object], start: Place, room: int, *, at_least_one: bool
) -> tuple[list[Object], Place | None]:
    """What fits from here on, and where the rest begins if there is any."""
    taken: list[Object] = []
    skipped = start.character
    for at in range(start.block, len(blocks)):
        block, text = blocks[at], text_in(blocks[at])
        must = at_least_one and not taken
        room -= _overhead(block)
        if not text:
            if (room := room - _size(block)) < 0 and not must and not is_media(block):
                return taken, Place(at)
            taken.append(block)
        else:
            part = _start_of(text, skipped, max(room, _LONGEST_CHARACTER if must else 0))
            if part:
                taken.append(with_text(block, part))
            if skipped + len(part) < len(text):
                return taken, Place(at, skipped + len(part))
            room -= len(_utf8(part))
        skipped = 0
    return taken, None


def _size(block: Object) -> int:
    if (text := text_in(block)) is not None:
        return len(_utf8(text))
    return 0 if is_media(block) else len(encode(block))


def _overhead(block: Object) -> int:
    if is_media(block):
        return 0
    return 1 + (len(block["resource"]["uri"]) if block["type"] == "resource" else 0)


def _start_of(text: str, skipped: int, room: int) -> str:
    data = _utf8(text[skipped : skipped + room + 1])
    if len(data) > room:
        while room and data[room] & 0xC0 == 0x80:  # A continuation byte.
            room -= 1
    return data[:room].decode(errors="surrogatepass")


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text_in(block: Object) -> str | None:
    holder = block["resource"] if block["type"] == "resource" else block
    text = holder.get("text") if block["type"] in ("text", "resource") else None
    return text if type(text) is str else None


def with_text(block: Object, text: str) -> Object:
    if block["type"] == "resource":
        return block | {"resource": block["resource"] | {"text": text}}
    return block | {"text": text}
