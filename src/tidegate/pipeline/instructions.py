"""Merges the servers' instructions into one text, and serves that text again in pages.

An app may keep only the start of an entry's instructions, and the gateway is one entry. So a long text opens with a
fair share of each server's instructions, and with a note on how to read the rest. The whole text follows the shares.
"""

import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple, Self

from tidegate.catalog import public_names
from tidegate.catalog.schema.surrogates import replace_lone_surrogates
from tidegate.core.wire.codec import Object
from tidegate.pipeline.output import notes
from tidegate.pipeline.output.cap import page_budget
from tidegate.pipeline.output.notes import READ_MORE_NAME, Remainder, Truncation
from tidegate.pipeline.output.truncate import Offset, payload_size, slice_blocks
from tidegate.upstream.upstream import Upstream

KEPT_BY_APPS = 2_048
"""What Claude Code keeps of an entry's instructions. It counts UTF-16 code units, as JavaScript does."""

_CUT_MARK = " […]"
_FENCE = "\n```"
_NOTE = (
    f"The servers' instructions are shortened at each{_CUT_MARK}, and then follow in full. If you do not see them in "
    f'full, call {READ_MORE_NAME} with {{"cursor": "instructions"}}, or with "instructions:SERVER" for one server, '
    "before you use a server's tools."
)
_CURSOR = re.compile(r"instructions(?:@([0-9]{1,9})-([0-9a-f]{8}))?(?::(.+))?", re.DOTALL)
_BREAKS = re.compile(r"(?<=[^0-9][.!?])\s|(?<=[\u3002\uff01\uff1f])|\n"), re.compile(r"\s")
"""Where to cut a text, best first: after a sentence or a line, and after a word."""


class InstructionsCursor(NamedTuple):
    """A place in the instructions of one server, or of all. It needs no stored state, so any replica can serve it."""

    server: str | None
    start: int
    checksum: str | None
    """That of the text in which `start` counts."""

    @classmethod
    def parse(cls, cursor: object) -> Self | None:
        found = _CURSOR.fullmatch(cursor.strip()) if type(cursor) is str else None
        return cls(found[3] and found[3].strip(), int(found[1] or 0), found[2]) if found else None

    def page(self, texts: Mapping[Upstream, str], max_output: int) -> Object | None:
        """Return the page that starts here, or None if the text has changed since the page before it."""
        text = replace_lone_surrogates(_in_full(texts))
        checksum = f"{zlib.crc32(text.encode()):08x}"
        if self.checksum not in (None, checksum) or self.start >= len(text):
            return None
        rest = [{"type": "text", "text": text[self.start :]}]
        blocks, end = slice_blocks(rest, Offset(), page_budget(max_output), at_least_one=True)
        remainder = None
        if end:
            cursor = f"instructions@{self.start + end.character}-{checksum}{f':{self.server}' if self.server else ''}"
            remainder = Remainder(cursor, payload_size(rest) - payload_size(blocks), is_mid_text=True)
        return notes.add_note({"resultType": "complete"}, blocks, Truncation(remainder), [])


def merge_instructions(texts: Mapping[Upstream, str]) -> str:
    """Return the servers' instructions under a heading each, after their shares if an app would not keep them all."""
    return f"{_opening(texts)}\n\n{_in_full(texts)}" if is_too_long(texts) else _in_full(texts)


def is_too_long(texts: Mapping[Upstream, str]) -> bool:
    """Whether an app may drop some of the merged instructions."""
    return _length(_in_full(texts)) > KEPT_BY_APPS


def _in_full(texts: Mapping[Upstream, str]) -> str:
    return "\n\n".join(_heading(server) + text for server, text in texts.items())


def _heading(server: Upstream) -> str:
    prefix = server.config.prefix
    names = f" (names begin with `{public_names.stems(prefix)[0]}{public_names.SEPARATOR}`)" if prefix else ""
    return f"# Server `{server.name}`{names}\n\n"


def _opening(texts: Mapping[Upstream, str]) -> str:
    """Return the note and the shares, within what an app keeps. Where not even the names fit, it is the note alone."""
    labels, bodies = [f"\n\n{_heading(server)}" for server in texts], [text.strip() for text in texts.values()]
    if _length("".join(labels)) > KEPT_BY_APPS // 5:  # Headings would crowd out the text, so each server gets a line.
        labels = [f"\n{server.config.prefix or server.name}: " for server in texts]
        bodies = [" ".join(body[:KEPT_BY_APPS].split()) + _CUT_MARK * (len(body) > KEPT_BY_APPS) for body in bodies]
    room = KEPT_BY_APPS - _length(_NOTE + "".join(labels))
    if room < len(bodies) * len(_CUT_MARK):
        return _NOTE
    # Shortest first, so that what one server does not need is shared among the longer ones.
    for served, at in enumerate(sorted(range(len(bodies)), key=lambda at: _length(bodies[at]))):
        bodies[at] = _cut(bodies[at], room // (len(bodies) - served))
        room -= _length(bodies[at])
    return _NOTE + "".join(label + body for label, body in zip(labels, bodies, strict=True))


def _cut(text: str, limit: int) -> str:
    """Shorten a text to `limit` code units, at the best break that keeps at least half of them."""
    if _length(text) <= limit:
        return text
    limit = max(limit - len(_CUT_MARK) - len(_FENCE + "\n") * (_FENCE in f"\n{text[:limit]}"), 0)
    fitting = len(_utf16(text[:limit])[: 2 * limit].decode("utf-16-le", errors="ignore"))
    ends = (max((found.start() for found in each.finditer(text, 0, fitting + 1)), default=0) for each in _BREAKS)
    kept = text[: next((end for end in ends if fitting // 2 < end <= fitting), fitting)].rstrip()
    # A code block that stayed open would swallow the next server's share.
    return kept + f"{_FENCE}\n" * (f"\n{kept}".count(_FENCE) % 2) + _CUT_MARK


def _length(text: str) -> int:
    return len(_utf16(text)) // 2


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", errors="replace")
