"""The handlers with which a program answers servers' questions and follows its calls."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from tidegate.api.errors import TidegateError
from tidegate.api.results import Result


@dataclass(frozen=True, kw_only=True)
class Question:
    """A server's request for a form, a link or a model's text. The server wrote it, so do not trust it."""

    name: str
    """The tool, prompt or URI of the call that asks. It is empty if the server asks between calls."""
    params: dict[str, Any]
    """MCP's parameters of the `sampling/createMessage` or `elicitation/create` request."""
    conversation_id: str | None = None
    """The id of the conversation whose call asks, if that call was made in one."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A server's report of how far a call has got."""

    name: str
    """The tool, prompt or URI of the call."""
    progress: float
    """The work done so far, in units that the server chooses."""
    total: float | None
    """The value that `progress` will reach, or None if the server does not say."""
    message: str | None
    """The server's description of the current step, if it gives one."""
    conversation_id: str | None = None
    """The id of the call's conversation, if it was made in one."""


@dataclass(frozen=True, kw_only=True)
class Handlers:
    """Callbacks that answer servers' questions and follow your calls, for `open_config` or `connect`.

    `on_sampling`, `on_form`, `on_link` and `on_hold` are async. `on_call`, `on_progress` and `on_result` are plain
    functions, and must not block. An exception in a handler is logged. Servers are offered only the capabilities that
    you supply here.
    """

    on_sampling: Callable[[Question], Awaitable[str | dict[str, Any] | None]] | None = None
    """Answers a request for a model's text. Returns the text, a whole `CreateMessageResult`, or None to refuse."""
    on_form: Callable[[Question], Awaitable[dict[str, Any] | None]] | None = None
    """Fills in a form. Returns the values for `params["requestedSchema"]`, or None to decline."""
    on_link: Callable[[Question], Awaitable[bool]] | None = None
    """Returns whether the user agrees to open `params["url"]`."""
    on_hold: Callable[[Result], Awaitable[bool]] | None = None
    """Returns whether a person has decided on a held call.

    If so, the call is sent again, at most ten times. Returning true does not approve the call.
    """
    on_call: Callable[[str, dict[str, Any]], None] | None = None
    """Receives the tool's name and the arguments when a call begins."""
    on_progress: Callable[[Progress], None] | None = None
    """Receives each progress report of a call."""
    on_result: Callable[[Result], None] | None = None
    """Receives each result as it arrives, while other calls may still be running."""
    roots: Sequence[str | os.PathLike[str]] = ()
    """The folders to offer to servers as their roots."""

    def __post_init__(self) -> None:
        if isinstance(self.roots, str | os.PathLike):
            raise TidegateError("`roots` must be a list of folders.")
        if any(map(iscoroutinefunction, (self.on_call, self.on_progress, self.on_result))):
            raise TidegateError("Define on_call, on_progress and on_result without `async`.")
