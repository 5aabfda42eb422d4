"""The way back to a session's client, for what one of its calls has to say or ask."""

from collections.abc import Callable

from tidegate.core.call import Notify
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object

_PROGRESS = "notifications/progress"


class ClientChannel:
    _progress_offset: float = 0
    _max_progress: float | None = None
    _is_restarted = False

    def __init__(self, request_stream: Notify, session_stream: Callable[[Object], bool]) -> None:
        """`own` is the request's stream, and `spare` the session's."""
        self._request_stream = request_stream
        self._session_stream = session_stream

    def __call__(self, message: Object) -> bool:
        if message["method"] == _PROGRESS:
            # On another stream it could overtake the result, which some clients do not survive.
            return self._send_progress(message["params"])
        return self._request_stream(message) is not False or self._session_stream(message)

    def restart_progress(self) -> None:
        """The server counts anew in each request. To this client they are all one."""
        self._is_restarted = True

    def _send_progress(self, params: Object) -> bool:
        progress = float(params["progress"])
        if self._is_restarted and self._max_progress is not None:
            if progress + self._progress_offset <= self._max_progress:
                self._progress_offset = self._max_progress
            if progress + self._progress_offset <= self._max_progress:
                return True
        self._is_restarted, self._max_progress = False, progress + self._progress_offset
        if self._progress_offset:
            shifted_keys = (key for key in ("progress", "total") if key in params)
            params = params | {
                key: float(params[key]) + self._progress_offset for key in shifted_keys
            }
        return self._request_stream(jsonrpc.notification(_PROGRESS, params)) is not False
