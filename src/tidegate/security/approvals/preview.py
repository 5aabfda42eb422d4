"""Says in plain words what a held call would do. Every page, form and terminal shows this.

The headline, the notes and the fields' titles are the gateway's words. All else is others' text, with its markers.
"""

import asyncio
import re
import socket
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from tidegate.core.labels import Effect
from tidegate.core.platform.files import read_regular_file
from tidegate.core.text import join_limited, pluralize
from tidegate.core.wire.codec import encode
from tidegate.security.approvals.call_shape import (
    RECIPIENTS,
    CallKind,
    CallShape,
    Role,
    edit_pair,
    inner_role,
    role_of,
    shape_of,
)
from tidegate.security.approvals.store import MAX_REQUEST_BYTES, Approval, ApprovalState, HeldRequest
from tidegate.security.approvals.text_diff import Differ, Line, LineKind, plain_lines
from tidegate.security.approvals.visible_text import marker, visible

MAX_FIELDS = 300
"""An argument that would bring a call to more fields is shown as JSON."""

_MAX_NAME, _MAX_TARGET, _MAX_TARGETS = 200, 160, 3
_COLUMNS = 72
_SIGNS = {LineKind.ADDED: "+", LineKind.REMOVED: "-"}
_ORDER = {role: rank for rank, role in enumerate(Role)}
_HEADLINES = {
    CallKind.WRITE: "Write a file",
    CallKind.APPEND: "Add to the end of a file",
    CallKind.MOVE: "Move or rename something",
    CallKind.COPY: "Copy something",
    CallKind.DELETE: "Delete something",
    CallKind.FETCH: "Contact a web address",
    CallKind.COMMAND: "Run a command",
}
_BY_EFFECT: dict[str | None, str] = {
    Effect.READ: "Read something",
    Effect.FETCH: "Contact another machine",
    Effect.SEND: "Send something",
    Effect.PAY: "Make a payment",
    Effect.GRANT: "Give someone access",
    Effect.ADD: "Create something",
    Effect.CHANGE: "Use a tool that may change things",
}
_BY_METHOD = {"resources/read": "Read a resource", "prompts/get": "Get a prompt"}
_PATH_TITLES = {Role.PATH: "File", Role.SOURCE: "File", Role.DESTINATION: "File"}
_MOVE_TITLES = {Role.SOURCE: "From", Role.DESTINATION: "To"}
_TITLES = {
    CallKind.EDIT: _PATH_TITLES,
    CallKind.WRITE: _PATH_TITLES,
    CallKind.APPEND: _PATH_TITLES,
    CallKind.MOVE: _MOVE_TITLES,
    CallKind.COPY: _MOVE_TITLES,
    CallKind.MESSAGE: {Role.TO: "To", Role.CC: "Cc", Role.BCC: "Bcc", Role.SUBJECT: "Subject", Role.TEXT: "Text"},
    CallKind.FETCH: {Role.URL: "Address"},
    CallKind.COMMAND: {Role.COMMAND: "Command"},
}


class Field(NamedTuple):
    """One argument, a part of one, or the diff of two."""

    title: str
    """What the gateway calls it, or "" if it goes by `name`."""
    name: str
    """Where it is in the arguments."""
    lines: list[Line]
    is_diff: bool = False
    is_unlisted: bool = False
    """Whether the tool does not list this argument."""


class Preview(NamedTuple):
    headline: str
    target: str
    """The path, recipients, address or command on one short line, or ""."""
    tool: str
    notes: Sequence[str] = ()
    fields: Sequence[Field] = ()
    """Between them, every argument."""


def outline(approval: Approval, request: HeldRequest) -> Preview:
    """Return a preview with no notes and no fields, for a list. It compares nothing and reads no file."""
    return _outline(approval, request, shape_of(approval.summary, request))


def preview(approval: Approval, request: HeldRequest, *, may_read_files: bool) -> Preview:
    """Describe a held call. This can take seconds for a large one, so on an event loop use `load_preview`.

    Pass `may_read_files` only for the owner. To anyone else, a held write would show the gateway's disk.
    """
    shape = shape_of(approval.summary, request)
    shown, present = _outline(approval, request, shape), None
    if shape.kind is CallKind.WRITE and approval.state is not ApprovalState.SPENT:
        is_here = may_read_files and request.machine == socket.gethostname()
        headline, note, present = _present_file(request.files.get(shape.targets[0]) if is_here else None)
        if shape.content and present == request.arguments[shape.content] and note:
            note = "The file already has exactly this text."
        shown = shown._replace(headline=headline, notes=[note] if note else [])
    return shown._replace(fields=_FieldBuilder(request, shape, present).build())


async def load_preview(approval: Approval, request: HeldRequest, *, may_read_files: bool) -> Preview:
    """Run `preview` in a thread. Even a small call may replace a large file, or one on a slow disk."""
    return await asyncio.to_thread(preview, approval, request, may_read_files=may_read_files)


def preview_lines(preview: Preview, max_lines: int | None = None) -> list[str]:
    """Return a preview for a terminal or a form. A bar starts each line of others' text, and long ones are wrapped.

    With `max_lines`, the fields share them, so that a long one cannot push out the others. What is left out is said.
    """
    top = [preview.headline, *preview.notes, "  Tool", *_quoted([Line(LineKind.PLAIN, preview.tool)])]
    bodies = [list(islice(_quoted(field.lines), max_lines)) for field in preview.fields]
    labels = [f"  {_label(field)}" for field in preview.fields]
    if max_lines is None or len(top) + len(labels) + sum(map(len, bodies)) <= max_lines:
        return top + [line for label, body in zip(labels, bodies, strict=True) for line in (label, *body)]
    room = max_lines - len(top) - 1
    bodies = bodies[: max(room, 0) // 2]
    fitting = (n for n in range(room, 1, -1) if sum(1 + min(len(body), n) for body in bodies) <= room)
    share = next(fitting, 1)
    for label, body in zip(labels, bodies, strict=False):
        top += [label + (" (only its start)" if len(body) > share else ""), *body[:share]]
    more = f", and {pluralize(len(labels) - len(bodies), 'more argument')}" if len(labels) > len(bodies) else ""
    return [*top[: max(max_lines - 1, 1)], f"Not all is shown here: some lines are left out{more}."]


def _outline(approval: Approval, request: HeldRequest, shape: CallShape) -> Preview:
    summary, targets = approval.summary, list(dict.fromkeys(shape.targets))
    headline = _HEADLINES.get(shape.kind) or _BY_EFFECT.get(summary.effect) or "Make a request"
    if "inputResponses" in request.params:
        headline = "Answer a server's question"
    elif shape.kind is CallKind.EDIT:
        is_file = any(role_of(name) is Role.PATH for name in request.arguments)
        headline = "Edit a file" if is_file and len(targets) == 1 else "Replace some text"
    elif shape.kind is CallKind.MESSAGE:
        headline = "Send a mail" if all("@" in target[1:] for target in targets) else "Send a message"
    elif shape.kind is CallKind.MOVE and targets and all(target in request.files for target in targets):
        headline = "Move a file or folder"
    untrusted = set(request.untrusted)
    targets.sort(key=lambda target: target not in untrusted)
    target = join_limited(targets, _MAX_TARGETS, lambda one: _shortened(request.files.get(one, one)))
    return Preview(_BY_METHOD.get(summary.method, headline), target, _shortened(summary.subject))


def _shortened(text: str) -> str:
    """Shorten in the middle, as a path's name and an address's domain are at the end."""
    half = _MAX_TARGET // 2
    return visible(text) if len(text) <= _MAX_TARGET else visible(text[:half]) + marker("…") + visible(text[-half:])


def _present_file(path: str | None) -> tuple[str, str, str | None]:
    """Return a write's headline and note, and the text that it replaces if that can be shown."""
    unknown = _HEADLINES[CallKind.WRITE], "If the file exists, whatever is in it is replaced.", None
    try:
        data = read_regular_file(path, MAX_REQUEST_BYTES + 1) if path else None
    except FileNotFoundError:
        return "Create a file", "", ""
    except (OSError, ValueError):
        return unknown
    if data is None:
        return unknown
    if len(data) > MAX_REQUEST_BYTES or b"\0" in data:
        return (
            "Replace a file",
            "All that is in the file is replaced. It is too large to compare, or is not text.",
            None,
        )
    return "Replace a file", "The file exists, and its text is replaced.", data.decode(errors="surrogateescape")


class _FieldBuilder:
    def __init__(self, request: HeldRequest, shape: CallShape, present: str | None) -> None:
        self._request, self._shape, self._present = request, shape, present
        self._titles = _TITLES.get(shape.kind, {})
        self._unlisted = set(request.unlisted)
        self._differ = Differ()

    def build(self) -> list[Field]:
        """Return the fields: whom or what the call is about first, and long texts last."""
        listed = {name: value for name, value in self._request.arguments.items() if name not in self._unlisted}
        pair = edit_pair(listed) if self._shape.kind is CallKind.EDIT else None
        names = sorted(self._request.arguments, key=lambda name: _ORDER[self._role(name)])
        rest = {name: self._request.arguments[name] for name in names if name not in (pair or ())}
        fields: list[Field] = []
        last = [self._edit(listed, pair, "")] if pair else []
        for name in list(islice(rest, MAX_FIELDS)):
            found = self._argument(name, rest.pop(name), MAX_FIELDS - len(fields) - len(last))
            is_long = any(field.is_diff for field in found) and self._role(name) not in RECIPIENTS
            (last if is_long else fields).extend(found)
        others = {name: value for name, value in self._request.params.items() if name != "arguments"}
        for title, value in (("More arguments", rest), ("Also sent", others)):
            fields += [Field(title, "", _as_json(value))] if value else []
        return fields + last

    def _role(self, name: str) -> Role:
        return Role.OTHER if name in self._unlisted else role_of(name)

    def _argument(self, name: str, value: Any, room: int) -> list[Field]:
        shown, is_unlisted = _key(name), name in self._unlisted
        if name == self._shape.content:
            if self._present:
                return [Field("Changes", shown, self._differ.compare(self._present, value), is_diff=True)]
            return [Field("New text", shown, _as_text(value, LineKind.ADDED), is_diff=True)]
        if len(name) > _MAX_NAME:
            return [Field("Another argument", "", _as_json({name: value}), is_unlisted=is_unlisted)]
        fields = list(islice(self._walk(value, shown, self._role(name), is_unlisted), max(room, 1) + 1))
        if len(fields) > max(room, 1):
            fields = [Field(self._titles.get(self._role(name), ""), shown, _as_json(value))]
        return [field._replace(is_unlisted=is_unlisted) for field in fields]

    def _walk(self, value: Any, path: str, role: Role, is_unlisted: bool) -> Iterator[Field]:
        title = "" if is_unlisted else self._titles.get(role, "")
        if type(value) is dict and value and len(path) + max(map(len, value)) <= _MAX_NAME:
            pair = edit_pair(value) if self._shape.kind is CallKind.EDIT and not is_unlisted else None
            for name in (name for name in value if name not in (pair or ())):
                yield from self._walk(value[name], f"{path}.{_key(name)}", inner_role(name, role), is_unlisted)
            if pair:
                yield self._edit(value, pair, f"{path}.")
        elif type(value) is list and value and len(path) <= _MAX_NAME:
            for position, item in enumerate(value):
                yield from self._walk(item, f"{path}[{position}]", role, is_unlisted)
        elif type(value) is str:
            yield Field(title, path, _as_text(value) if role is Role.TEXT or "\n" in value[:-1] else _as_line(value))
            if (place := self._request.files.get(value, value)) != value:
                yield Field("Which is", "", _as_line(place))
        else:
            yield Field(title, path, _as_json(value))

    def _edit(self, record: dict[str, Any], pair: tuple[str, str], path: str) -> Field:
        lines = self._differ.compare(record[pair[0]], record[pair[1]]) or _as_line("")
        return Field("Changes", f"{path}{_key(pair[0])}, {_key(pair[1])}", lines, is_diff=True)


def _key(name: str) -> str:
    return visible(name if re.fullmatch(r"[\w$/-]+", name) else encode(name).decode())


def _as_line(text: str) -> list[Line]:
    return [Line(LineKind.PLAIN, visible(text) or marker("empty"))]


def _as_text(text: str, kind: LineKind = LineKind.PLAIN) -> list[Line]:
    return plain_lines(text, kind) if text else _as_line("")


def _as_json(value: Any) -> list[Line]:
    return _as_line(encode(value).decode())


def _label(field: Field) -> str:
    name = field.name if len(field.name) <= _COLUMNS // 2 else f"{field.name[: _COLUMNS // 2]}…"
    return (field.title or f"Argument `{name.replace('`', '')}`") + (
        ", which the tool does not list" * field.is_unlisted
    )


def _quoted(lines: list[Line]) -> Iterator[str]:
    for kind, run in groupby(lines, lambda line: line.kind):
        if kind is LineKind.FOLDED:
            yield f"    ({pluralize(sum(1 for _ in run), 'unchanged line')})"
            continue
        for line in run:
            for position, part in enumerate(_wrapped(line.text)):
                yield f"  {_SIGNS.get(kind, ' ')} {'|>' if position else '|'} {part}"


def _wrapped(text: str) -> Iterator[str]:
    """Cut a line to a terminal's width. If the terminal wrapped it, the rest would start with no bar."""
    start = width = 0
    for position, char in enumerate(text):
        width += (cells := 2 if unicodedata.east_asian_width(char) in "WF" else 1)
        if width > _COLUMNS:
            yield text[start:position]
            start, width = position, cells
    yield text[start:]
