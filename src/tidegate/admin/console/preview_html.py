"""Renders the lines of a held call's preview, with a limit on the elements that it takes."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from markupsafe import Markup, escape

from tidegate.core.text import pluralize
from tidegate.security.approvals.preview import Field
from tidegate.security.approvals.text_diff import Line, LineKind
from tidegate.security.approvals.visible_text import MARKER, TAB

MAX_ELEMENTS = 10_000
"""After this many coloured lines and markers, the rest is shown as plain text."""

_SIGNS = {LineKind.ADDED: "+ ", LineKind.REMOVED: "- "}
_TAGS = {LineKind.ADDED: "ins", LineKind.REMOVED: "del"}


def with_html(fields: Sequence[Field]) -> list[tuple[Field, Markup]]:
    writer = _Writer()
    return [(field, Markup("".join(writer.field(field)))) for field in fields]


def marked(text: str) -> Markup:
    """Render one line that has markers."""
    return Markup(_Writer().text(text))


class _Writer:
    def __init__(self) -> None:
        self._left = MAX_ELEMENTS

    def field(self, field: Field) -> Iterator[str]:
        if not field.is_diff:
            yield self.text("\n".join(line.text for line in field.lines))
            return
        for is_folded, run in groupby(field.lines, lambda line: line.kind is LineKind.FOLDED):
            lines = list(run)
            if is_folded:
                yield f"<details><summary>{pluralize(len(lines), 'unchanged line')}</summary>{_plain(lines)}</details>"
                continue
            for position, line in enumerate(lines):
                if self._left <= 0:
                    yield _plain(lines[position:])
                    break
                yield self._line(line)

    def text(self, text: str) -> str:
        html, count = MARKER.subn(_marker, str(escape(text)), count=max(self._left, 1))
        self._left -= count
        return html

    def _line(self, line: Line) -> str:
        self._left -= 1
        if line.changed:
            start, end = line.changed
            head, middle, tail = map(self.text, (line.text[:start], line.text[start:end], line.text[end:]))
            html = f"{head}<mark>{middle}</mark>{tail}"
        else:
            html = self.text(line.text)
        tag = _TAGS.get(line.kind, "div")
        return f"<{tag}>{_SIGNS.get(line.kind, '  ')}{html}</{tag}>"


def _marker(match: re.Match[str]) -> str:
    return f'<span class="marker{" tab" * (match[0] == TAB)}">{match[0]}</span>'


def _plain(lines: Sequence[Line]) -> str:
    text = "\n".join(_SIGNS.get(line.kind, "  ") + line.text for line in lines)
    return f'<div class="rest">{escape(text)}</div>'
