"""A client's session as the whole gateway sees it, and the window of a connected app, which is one kind of session."""

import asyncio
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tidegate.core.wire.window import ANY_SERVER, WindowApp

APP_CALL_TIMEOUT = 1800.0
"""How long an app's call may stay silent by default. An app with a shorter limit cancels the call itself."""


@dataclass
class LostState:
    """Marks a server whose state a session has lost, until one of the session's calls has been refused for that."""

    cause: str
    """Completes the sentence "The server lost its state, because …"."""
    was_noted: bool = False
    """Whether the result of a read has said so."""


@dataclass(eq=False, repr=False)
class ClientSession:
    """The time from a client's arrival to its departure, during which it expects its servers to keep their state."""

    is_private: bool = False
    """Whether it needs processes of its own, and cannot share those of its principal."""
    folders: tuple[Path, ...] = ()
    """Where it works. It is offered the servers of the projects that hold these folders."""
    call_timeout: float | None = None
    """How long its calls may stay silent, at a server that has no `timeout`."""
    is_detached: bool = False
    """Whether the client may have left without a word. Its idle processes are then stopped like any others."""
    has_ended: bool = field(default=False, init=False)
    states: dict[Hashable, object] = field(default_factory=dict, init=False)
    """By server, the connection that has its state, or a `LostState`."""
    on_end: list[Callable[[], None]] = field(default_factory=list, init=False)

    def lose_state(self, server: str, cause: str) -> None:
        """Note that a server's state was lost out of this gateway's sight, as at a restart."""
        self.states[server] = LostState(cause)

    def resume(self, used_servers: Collection[object], servers: Iterable[str]) -> None:
        """Go on from a session that another gateway process had, in which these of the `servers` were called."""
        for name in servers:
            if name in used_servers or ANY_SERVER in used_servers:
                self.lose_state(name, "the gateway was restarted")

    def end(self) -> None:
        self.has_ended = True
        self.states.clear()
        while self.on_end:
            self.on_end.pop()()


def local_session(call_timeout: float | None = None) -> ClientSession:
    """Return the session of the one client of a gateway that runs in, or was started by, that client's process."""
    folder = current_folder()
    return ClientSession(is_private=True, folders=(folder,) if folder else (), call_timeout=call_timeout)


def current_folder() -> Path | None:
    """Return this process's working directory, or None if it has been deleted."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None


@dataclass(eq=False, repr=False, kw_only=True)
class Window(ClientSession):
    """One connection of a connected app, with what the app would have given to a server that it started itself."""

    folder: Path | None
    """Its working directory, or None if that had been deleted."""
    environment: Mapping[str, str]
    """What its processes inherit."""
    variables: Mapping[str, str] | None
    """The values of the config's placeholders, or None where the gateway's own values hold."""
    search_path: str
    """Where to look for a program that is not on its `PATH`."""
    list_deadline: float
    """Until when its first lists may wait for a server that has never been seen."""
    opened_at: float
    umask: int = -1
    """That of its processes, or -1 for the gateway's own."""
    has_one_project: bool = False
    """Whether the app works in the folder where it was started, so that any other root is only an added folder."""
    app: WindowApp = field(default_factory=WindowApp)
    is_leaving: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when its app has left or the gateway is stopping. From then on, none of its calls waits for a person."""
    roots: tuple[Path, ...] | None = None
    """None until it has been asked for them."""
    workspace: Path | None = None
    """The first root that it named. Editors start user-wide servers elsewhere, so this is `${workspaceFolder}`."""
    on_workspace: list[Callable[[], None]] = field(default_factory=list)
    """Called if the workspace turns out not to be its folder, which is normally before any request is served."""

    def set_roots(self, roots: list[Path]) -> None:
        self.roots = tuple(roots)
        if self.has_one_project and self.folder and any(map(self.folder.is_relative_to, roots)):
            roots = [self.folder]
        self.folders = (*filter(None, [self.folder]), *roots)
        if self.workspace is None:
            self.workspace = roots[0] if roots else self.folder
            while self.on_workspace and self.workspace != self.folder:
                self.on_workspace.pop()()

    def end(self) -> None:
        super().end()
        self.is_leaving.set()
        self.environment, self.variables = {}, {}  # Caches of callers may keep this object for a while.
