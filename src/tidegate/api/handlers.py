"""How a program answers servers, and follows its calls."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from tidegate.api.errors import TidegateError
from tidegate.api.results import Result


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a server asks in mid-call. Its text is the server's own, and is not to be trusted."""

    name: str
    """The tool, prompt or URI on whose behalf it asks. Empty if it asks between calls."""
    params: dict[str, Any]
    """Those of `sampling/createMessage` or `elicitation/create`."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a call has come, as its server says."""

    name: str
    progress: float
    total: float | None
    message: str | None


@dataclass(frozen=True, kw_only=True)
class Handlers:
    """Servers are told of only those abilities that are given here."""

    on_sampling: Callable[[Question], Awaitable[str | dict[str, Any] | None]] | None = None
    """Gives a model's text, or a whole `CreateMessageResult`. None refuses."""
    on_form: Callable[[Question], Awaitable[dict[str, Any] | None]] | None = None
    """Gives the values for `params["requestedSchema"]`. None declines."""
    on_link: Callable[[Question], Awaitable[bool]] | None = None
    """Says whether the person agrees to open `params["url"]`."""
    on_hold: Callable[[Result], Awaitable[bool]] | None = None
    """Says whether a person has decided, so that the call is made again. It approves nothing."""
    on_call: Callable[[str, dict[str, Any]], None] | None = None
    """Is told a tool's name and arguments as its call begins."""
    on_progress: Callable[[Progress], None] | None = None
    on_result: Callable[[Result], None] | None = None
    """Is told as each call ends, while others may still run."""
    roots: Sequence[str | os.PathLike[str]] = ()
    """The folders in which servers are asked to work."""

    def __post_init__(self) -> None:
        if isinstance(self.roots, str | os.PathLike):
            raise TidegateError("`roots` must be a list of folders.")
        if any(map(iscoroutinefunction, (self.on_call, self.on_progress, self.on_result))):
            raise TidegateError("Define on_call, on_progress and on_result without `async`.")
