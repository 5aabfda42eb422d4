"""The copies of a server that belong to app windows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, Protocol, Self, TypeVar

from tidegate.config.addresses import Remote
from tidegate.config.servers import ServerConfig
from tidegate.config.window import config_for_window
from tidegate.core.session import Window
from tidegate.core.tasks import TaskSet


class _Copy(Protocol):
    restart_key: tuple[object, ...]

    def reconfigure(self, config: ServerConfig, max_name: int) -> None: ...

    async def close(self) -> None: ...


_U = TypeVar("_U", bound=_Copy)


class WindowCopies(Generic[_U]):
    """Makes a window's copy of a server when the window first needs it, and closes the copy with the window.

    A copy has its own process, errors and output. A window gets none if the server is shared by its `isolation`, or is
    a URL that reads the same in that window.
    """

    def __init__(self, config: ServerConfig, create: Callable[[ServerConfig, Window], _U]) -> None:
        self.last_closed: _U | None = None
        """Kept so that operators can still see its lists, or why it failed."""
        self._config, self._create = config, create
        self._by_window: dict[Window, _U | None] = {}
        self._handed_over: set[_U] = set()
        self._closing = TaskSet()
        self._is_closed = False

    def __iter__(self) -> Iterator[_U]:
        return iter([copy for copy in self._by_window.values() if copy and copy not in self._handed_over])

    def get(self, window: Window) -> _U | None:
        if window not in self._by_window and not (window.has_ended or self._is_closed):
            config = self._config_for(window)
            self._add(window, self._create(config, window) if config else None)
        return self._by_window.get(window)

    def reconfigure(self, config: ServerConfig, max_name: int) -> None:
        self._config = config
        for window, copy in self._by_window.items():
            if copy and (own := self._config_for(window)):
                copy.reconfigure(own, max_name)

    def hand_over(self, successor: Self, max_name: int) -> None:
        """Give a reloaded server the copies that the reload does not change, so that their processes live on."""
        for window, copy in self._by_window.items():
            if copy and (config := successor._config_for(window)) and config.restart_key == copy.restart_key:
                copy.reconfigure(config, max_name)
                successor._add(window, copy)
                self._handed_over.add(copy)

    async def close(self) -> None:
        self._is_closed = True
        for window in list(self._by_window):
            self._remove(window)
        await self._closing.drain(timeout=10)

    def _config_for(self, window: Window) -> ServerConfig | None:
        if self._config.isolation != "client":
            return None
        config = config_for_window(self._config, window)
        return None if isinstance(config.address, Remote) and config.address == self._config.address else config

    def _add(self, window: Window, copy: _U | None) -> None:
        self._by_window[window] = copy
        window.on_end.append(partial(self._remove, window))
        if self._config.uses_workspace and window.workspace is None:
            window.on_workspace.append(partial(self._remove, window))

    def _remove(self, window: Window) -> None:
        if (copy := self._by_window.pop(window, None)) and copy not in self._handed_over:
            self.last_closed = copy
            self._closing.spawn(copy.close())
