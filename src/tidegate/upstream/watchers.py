"""The clients that have a stream open for news."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from tidegate.catalog.kinds import Kind
from tidegate.core.call import Ask, Caller, Notify
from tidegate.core.principal import Principal
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object

_CHANGES = tuple(dict.fromkeys(kind.changed for kind in Kind))

Screen = Callable[[Caller, str, Ask, Object], Awaitable[Object]]
"""Stands between a server, by name, and the client whom it asks between calls."""


@dataclass(eq=False, slots=True)
class Watcher:
    caller: Caller
    methods: Collection[str]
    """The notifications that it asked for."""
    notify: Notify
    ask: Ask | None = None
    """Only a session can be asked between calls."""
    log_level: Callable[[], str | None] = lambda: None
    """The lowest that it now wants to hear between calls, if any."""

    def tell(self, method: str, params: Object) -> None:
        self.notify(jsonrpc.notification(method, params))


class Watchers:
    screen: Screen

    def __init__(self) -> None:
        self.changes = 0
        """Grows whenever somebody's list may have changed."""
        self._by_principal: dict[Principal, dict[Watcher, None]] = {}

    @contextmanager
    def adding(self, watcher: Watcher) -> Iterator[None]:
        principal = watcher.caller.principal
        self._by_principal.setdefault(principal, {})[watcher] = None
        try:
            yield
        finally:
            del self._by_principal[principal][watcher]
            if not self._by_principal[principal]:
                del self._by_principal[principal]

    def of(self, principal: Principal) -> Collection[Watcher]:
        """Oldest first."""
        return self._by_principal.get(principal, ())

    def screened(self, watcher: Watcher, server: str) -> Watcher:
        if watcher.ask is None:
            return watcher
        return replace(watcher, ask=partial(self.screen, watcher.caller, server, watcher.ask))

    def tell_all_changed(self, concerns: Callable[[Principal], bool] = lambda _: True) -> None:
        self.changes += 1
        for principal, watchers in self._by_principal.items():
            for watcher in watchers if concerns(principal) else ():
                for method in _CHANGES:
                    if method in watcher.methods:
                        watcher.notify(jsonrpc.notification(method))

    def tell(self, server: str, method: str, concerns: Callable[[Caller], bool]) -> None:
        self.changes += 1
        for watchers in self._by_principal.values():
            for watcher in watchers:
                caller = watcher.caller
                if (
                    method in watcher.methods
                    and caller.server in (None, server)
                    and concerns(caller)
                ):
                    watcher.notify(jsonrpc.notification(method))
