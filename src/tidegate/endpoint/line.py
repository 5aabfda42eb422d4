"""The way back to a session's client, for what one of its calls has to say or ask."""

from collections.abc import Callable

from tidegate.core.call import Notify
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object

_PROGRESS = "notifications/progress"


class Line:
    _offset: float = 0
    _highest: float | None = None
    _is_restarted = False

    def __init__(self, own: Notify, spare: Callable[[Object], bool]) -> None:
        """`own` is the request's stream, and `spare` the session's."""
        self.own = own
        self._spare = spare

    def __call__(self, message: Object) -> bool:
        if message["method"] == _PROGRESS:
            # On another stream it could overtake the result, which some clients do not survive.
            return self._progress(message["params"])
        return self.own(message) is not False or self._spare(message)

    def restart(self) -> None:
        """The server counts anew in each request. To this client they are all one."""
        self._is_restarted = True

    def _progress(self, params: Object) -> bool:
        reached = float(params["progress"])
        if self._is_restarted and self._highest is not None:
            if reached + self._offset <= self._highest:
                self._offset = self._highest
            if reached + self._offset <= self._highest:
                return True
        self._is_restarted, self._highest = False, reached + self._offset
        if self._offset:
            moved = (key for key in ("progress", "total") if key in params)
            params = params | {key: float(params[key]) + self._offset for key in moved}
        return self.own(jsonrpc.notification(_PROGRESS, params)) is not False
