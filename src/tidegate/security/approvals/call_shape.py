"""Tells what kind of thing a held call does, from its tool's name and effect and the names of its arguments."""

import re
from collections.abc import Iterator
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from tidegate.catalog.inference.verbs import words_of
from tidegate.core.labels import Effect
from tidegate.core.paths import is_path_argument
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object
from tidegate.security.approvals.store import ApprovalSummary, HeldRequest


class Role(StrEnum):
    """What an argument's name says that it holds. Arguments are shown in this order."""

    TO = auto()
    CC = auto()
    BCC = auto()
    URL = auto()
    SOURCE = auto()
    DESTINATION = auto()
    PATH = auto()
    COMMAND = auto()
    SUBJECT = auto()
    OTHER = auto()
    TEXT = auto()


class CallKind(StrEnum):
    EDIT = auto()
    WRITE = auto()
    APPEND = auto()
    MOVE = auto()
    COPY = auto()
    DELETE = auto()
    MESSAGE = auto()
    FETCH = auto()
    COMMAND = auto()
    OTHER = auto()


class CallShape(NamedTuple):
    kind: CallKind
    targets: list[str]
    """The paths, recipients, addresses or commands that the call is about, as the model wrote them."""
    content: str | None = None
    """For a write: the name of the argument that has the file's text."""


RECIPIENTS = (Role.TO, Role.CC, Role.BCC)

_PARTY = "(?:recipients?|e?mails?|(?:email)?address(?:es)?|list|number)?"
_ROLES = {
    Role.TO: f"to{_PARTY}|recipients?(?:e?mails?|ids?)?|e?mails?|(?:channel|chat|room|conversation)(?:id|name)?"
    "|phone(?:number)?|attendees|participants",
    Role.CC: f"cc{_PARTY}",
    Role.BCC: f"bcc{_PARTY}",
    Role.URL: ".*ur[li]s?|link|href|endpoint",
    Role.SOURCE: "(?:source|src)(?:path|file)?|(?:old|from)(?:path|file|name)",
    Role.DESTINATION: "(?:destination|dest|dst)(?:path|file)?|(?:new|to)(?:path|file|name)",
    Role.COMMAND: "(?:shell)?(?:commands?|cmd)(?:line)?|script|code|sql|statement|argv",
    Role.SUBJECT: "subject|title",
    Role.TEXT: "(?:file|new|html|text|message)?(?:contents?|text|body)|message|html|markdown|data|comment",
}
_ROLE = re.compile("|".join(f"(?P<{role}>{names})" for role, names in _ROLES.items()))
_OF_TEXT = "(?:text|str|string|contents?|code|lines?|value|source|snippet|block|body|pattern)?"
_OLD = re.compile(
    f"(?:old|original|search|find|before|previous|existing){_OF_TEXT}|needle|pattern|target(?:content|text)"
)
_NEW = re.compile(f"(?:new|updated|modified|replace|replacement|after){_OF_TEXT}|repl|replacewith")
_EDITOR_COMMANDS = word_set("str_replace create insert edit write")
_DELETING = word_set("delete remove rm rmdir unlink trash erase drop destroy purge")
_MOVING = word_set("move mv rename")
_SENDING = word_set("send mail email message post reply forward notify sms")
_FETCHING = word_set("fetch navigate browse download scrape crawl visit")
_PARTIAL = word_set("edit insert prepend replace patch line lines block section cell symbol")
_WHOLE_WRITE_ARGUMENT = re.compile(r"(?!.*(?:line|offset|position|range|start|index))")


def role_of(name: str) -> Role:
    return _role_of(name[:100])


def edit_pair(record: Object) -> tuple[str, str] | None:
    """Return the names of the old and the new text, if an object has exactly one of each."""
    texts = [(name, _folded(name)) for name, value in record.items() if type(value) is str]
    old, new = ([name for name, folded in texts if side.fullmatch(folded)] for side in (_OLD, _NEW))
    return (old[0], new[0]) if len(old) == len(new) == 1 else None


def shape_of(summary: ApprovalSummary, request: HeldRequest) -> CallShape:
    """Work out the call's kind. An argument that its tool does not list has no say, as it may be there to mislead."""
    unlisted = set(request.unlisted)
    arguments = {name: value for name, value in request.arguments.items() if name not in unlisted}
    found: dict[Role, list[str]] = {role: [] for role in Role}
    for role, text in _texts(arguments, Role.OTHER):
        found[role].append(text)
    recipients = [text for role in RECIPIENTS for text in found[role]]
    paths = [*found[Role.SOURCE], *found[Role.PATH], *found[Role.DESTINATION]]
    anything = recipients or found[Role.URL] or paths or request.untrusted
    if summary.method != "tools/call" or "inputResponses" in request.params:
        return CallShape(CallKind.OTHER, anything)
    words = set(words_of(summary.subject.removeprefix(f"{summary.server}__")))
    has_edits = any(map(edit_pair, _records(arguments)))
    contents = [name for name, value in arguments.items() if role_of(name) is Role.TEXT and type(value) is str]
    if commands := [text for text in found[Role.COMMAND] if not (paths and text in _EDITOR_COMMANDS)]:
        is_run = summary.effect == Effect.CHANGE and not (paths and words & {"write", "create", "save"})
        return CallShape(CallKind.COMMAND, commands) if is_run else CallShape(CallKind.OTHER, anything or commands)
    if words & _DELETING:
        return CallShape(CallKind.DELETE, anything)
    if words & _MOVING or "copy" in words:
        ends = [*paths, *recipients]
        return CallShape(CallKind.MOVE if words & _MOVING else CallKind.COPY, ends)
    sends = summary.effect == Effect.SEND or (summary.effect != Effect.PAY and words & _SENDING)
    if sends and recipients and (found[Role.TEXT] or found[Role.SUBJECT]) and not (has_edits or "draft" in words):
        return CallShape(CallKind.MESSAGE, recipients)
    if has_edits:
        return CallShape(CallKind.EDIT, paths or anything)
    if len(contents) > 1:  # A commit's message comes with a file's content.
        contents = [name for name in contents if _folded(name) not in ("message", "comment")]
    is_whole = not words & _PARTIAL and all(_WHOLE_WRITE_ARGUMENT.match(_folded(name)) for name in arguments)
    if len(paths) == len(contents) == 1 and is_whole and _folded(contents[0]) not in ("message", "comment"):
        appends = "append" in words or arguments.get("mode") in ("append", "a") or arguments.get("append") is True
        return CallShape(CallKind.APPEND if appends else CallKind.WRITE, paths, contents[0])
    if found[Role.URL] and (summary.effect == Effect.FETCH or words & _FETCHING):
        return CallShape(CallKind.FETCH, found[Role.URL])
    return CallShape(CallKind.OTHER, anything)


def inner_role(name: str, outer: Role) -> Role:
    """Return the role of a key within an argument. An `email` within a `bcc` is a blind copy too."""
    role = role_of(name)
    return outer if outer in RECIPIENTS and role in (Role.TO, Role.OTHER) else role


def _texts(value: Any, role: Role) -> Iterator[tuple[Role, str]]:
    pending = [(role, value)]
    while pending:
        role, value = pending.pop()
        if type(value) is dict:
            pending += [(inner_role(name, role), part) for name, part in reversed(value.items())]
        elif type(value) is list:
            pending += [(role, item) for item in reversed(value)]
        elif (type(value) is str and value) or (type(value) is int and role in RECIPIENTS):
            yield role, str(value)


def _records(arguments: Object) -> Iterator[Object]:
    pending: list[Any] = [arguments]
    for value in pending:
        if type(value) is dict:
            yield value
            pending += value.values()
        elif type(value) is list:
            pending += value


def _folded(name: str) -> str:
    return name[:100].lower().replace("_", "").replace("-", "")


@lru_cache(maxsize=1024)
def _role_of(name: str) -> Role:
    if (match := _ROLE.fullmatch(_folded(name))) and match.lastgroup:
        return Role(match.lastgroup)
    is_text = _OLD.fullmatch(_folded(name)) or _NEW.fullmatch(_folded(name))
    return Role.PATH if is_path_argument(name) and not is_text else Role.OTHER
