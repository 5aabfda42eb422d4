"""Every lint, with its level and its fix.

An error breaks real clients or looks hostile. A warning is legal, but costs users something.
"""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from tidegate.core.advice import Advice, Level
from tidegate.core.text import escape_invisible, join_limited, shorten

SERVER_SUBJECT = "server"
"""The subject of advice that is about no single definition."""

_MAX_QUOTED_NAMES = 5


class LintCode(Enum):
    """A lint, declared as its level and its fix."""

    UNUSABLE_DEFINITION = "error", "List only objects that have a name, and a URI where one is due."
    INVALID_FIELD = "error", "Leave out a field that has no value, and give the rest their types."
    DUPLICATE_NAME = "error", "Give each its own name: clients refuse the list, or hide one."
    ILLEGAL_NAME = "error", "Use 1 to 64 letters, digits, _ and -."
    LONG_NAME = "warning", "Shorten it: clients put the server's name before it."
    PARAMETER_NAME = "warning", "Use 1 to 64 letters, digits, _, . and -."

    SCHEMA_UNUSABLE = "error", "Describe an object of modest size, with all it refers to inside it."
    SCHEMA_MISSING = "error", 'Send an object: at least {"type": "object", "properties": {}}.'
    SCHEMA_INVALID = "error", "Make it valid JSON Schema 2020-12, and leave out what is null."
    SCHEMA_ROOT_TYPE = "error", 'Put "type": "object" at the root.'
    SCHEMA_ROOT_COMBINATOR = "error", "List all properties in one object, or split the tool."
    SCHEMA_ARRAY_ITEMS = "error", 'Say what it holds, or write "items": {}.'
    SCHEMA_BOOLEAN = "error", "Write {} for true, and leave out a property that is false."
    SCHEMA_BROKEN_REF = "error", "Point it at a definition in the same schema, or write it out."
    SCHEMA_REQUIRED_UNKNOWN = "error", "Add it to `properties`, or take it out of `required`."
    SCHEMA_HEADER = "error", "Give a plain string, integer or boolean property a name of its own."
    SCHEMA_NO_PROPERTIES = "warning", 'Add "properties": {}, which strict clients want.'
    SCHEMA_DIALECT = "warning", "Write 2020-12, the only draft that all clients know."
    SCHEMA_PATTERN = "warning", "Keep to what both JavaScript, under its u flag, and Python read."
    SCHEMA_RECURSIVE = "warning", "Unroll it to a fixed depth: some clients overflow on a cycle."
    SCHEMA_REF = "note", "Write it out in place: some clients lose `$defs`."

    PROMPT_INJECTION = "error", "Say only what it does. If you did not write it, do not use it."
    HIDDEN_TEXT = "error", "Remove it: a model reads what a person cannot see."
    INVISIBLE_CHARACTERS = "warning", "Remove them: gateways strip them, and scanners flag them."
    EXPOSED_CREDENTIAL = "warning", "Use a plain placeholder, and revoke the credential if real."
    MISSING_DESCRIPTION = "warning", "Add one: a model chooses by nothing else."
    VAGUE_DESCRIPTION = "warning", "Say what it does, when to use it and what it returns."
    UNDESCRIBED_PARAMETER = "note", "Give each a `description`, with its format or an example."
    UNTYPED_PARAMETER = "note", "Give each a `type`: a model guesses, and strict modes refuse."
    UNBOUNDED_LIST = "warning", "Add a `limit` with a default and a maximum, and a cursor."
    BROAD_TOOL = "warning", "Offer a narrow tool for each task, or limit the value with an `enum`."
    CONTRADICTORY_ANNOTATIONS = "warning", "Correct the hints: clients skip approval by them."
    TOKEN_COST = "warning", "Cut it down: every request to the model carries it."

    UNREACHABLE = "error", "Check its command or URL. --raw shows what was said."
    REQUEST_FAILED = "error", "Answer every request, if only with an error."
    STRAY_STDOUT = "error", "Log to stderr. Only JSON-RPC may go to stdout."
    INVALID_MESSAGE = "error", "Send what the specification's schema says: the SDKs refuse this."
    LIST_FAILED = "error", "Answer each list that is declared, and end it by omitting `nextCursor`."
    PROTOCOL_SLIP = "warning", "Follow the specification here: not every client is lenient."
    ANY_REVISION = "note", "Answer a revision that it does not know with the latest that it does."
    OLD_TRANSPORT = "note", "Serve streamable HTTP too."
    INVALID_RESULT = "error", "Return well-formed content, and what the `outputSchema` promises."
    SUSPICIOUS_RESULT = "warning", "Find where that text comes from before a model reads it."

    def __init__(self, level: Level, fix: str) -> None:
        self.level: Level = level
        self.fix = fix

    def __new__(cls, level: Level, fix: str) -> "LintCode":
        # Members are numbered, or two with the same level and fix would become aliases.
        member = object.__new__(cls)
        member._value_ = len(cls.__members__)
        return member

    def to_advice(self, subject: str, problem: str) -> Advice:
        return Advice(self.level, self.name.lower(), subject, escape_invisible(problem), self.fix)


class LintIssue(NamedTuple):
    """A problem that a check found. It becomes `Advice` once its subject is known."""

    code: LintCode
    problem: str


def quote_names(names: Iterable[str]) -> str:
    """Format the first few distinct names for a message."""
    return join_limited(dict.fromkeys(names), _MAX_QUOTED_NAMES, lambda name: f"`{shorten(name, 80)}`")
