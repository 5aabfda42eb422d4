"""The clients' open notification streams, and the delivery of list changes to them."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tidegate.catalog.kinds import ListKind
from tidegate.core.call import Caller, Notify
from tidegate.core.principal import Principal
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object

_LIST_CHANGED_METHODS = tuple(dict.fromkeys(kind.changed_method for kind in ListKind))


@dataclass(eq=False, slots=True)
class ClientStream:
    """A stream on which one client can be notified outside any call."""

    caller: Caller
    methods: Collection[str]
    """The notifications that it asked for."""
    notify: Notify
    ask: Callable[[str, Object], Awaitable[Object]] | None = None
    """Puts the named server's question to the client. Only a session can be asked between calls."""
    log_level: Callable[[], str | None] = lambda: None
    """Returns the lowest level of log that the client now wants between calls, if any."""

    def send_notification(self, method: str, params: Object) -> None:
        self.notify(jsonrpc.notification(method, params))


class NotificationHub:
    """The registry of the open client streams, by principal."""

    def __init__(self) -> None:
        self.generation = 0
        """Grows whenever somebody's list may have changed."""
        self._by_principal: dict[Principal, dict[ClientStream, None]] = {}

    @contextmanager
    def subscribe(self, client_stream: ClientStream) -> Iterator[None]:
        """Register a stream until the block ends."""
        principal = client_stream.caller.principal
        self._by_principal.setdefault(principal, {})[client_stream] = None
        try:
            yield
        finally:
            del self._by_principal[principal][client_stream]
            if not self._by_principal[principal]:
                del self._by_principal[principal]

    def streams_for(self, principal: Principal) -> Collection[ClientStream]:
        """Return a principal's streams, oldest first."""
        return self._by_principal.get(principal, ())

    def notify_all_changed(self, predicate: Callable[[Principal], bool] = lambda _: True) -> None:
        """Announce to the principals that `predicate` selects that every list may have changed."""
        self.generation += 1
        for principal, streams in self._by_principal.items():
            for client_stream in streams if predicate(principal) else ():
                for method in _LIST_CHANGED_METHODS:
                    if method in client_stream.methods:
                        client_stream.notify(jsonrpc.notification(method))

    def notify_changed(self, server: str, method: str, predicate: Callable[[Caller], bool]) -> None:
        """Announce a change in one server's list to the callers that `predicate` selects."""
        self.generation += 1
        for streams in self._by_principal.values():
            for client_stream in streams:
                caller = client_stream.caller
                if method in client_stream.methods and caller.server in (None, server) and predicate(caller):
                    client_stream.notify(jsonrpc.notification(method))
