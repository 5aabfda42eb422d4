"""A finding of a diagnostic command, such as `doctor`, for a person to act on."""

from typing import Literal, NamedTuple

Level = Literal["error", "warning", "note"]


class Advice(NamedTuple):
    """One problem, and how to fix it."""

    level: Level
    code: str
    """A stable name for the kind of problem, for scripts."""
    subject: str
    """The server, tool, client or file that it is about."""
    problem: str
    fix: str
