"""The caller's end of a call, for whatever the server says before its result."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from tidegate.core.call import Call
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object
from tidegate.core.wire.results import strip_claims
from tidegate.security.filters.message import Outbound
from tidegate.security.filters.server_output import Recipient, ServerOutput

_NUMBER_TYPES = (int, float, Decimal)
_MAX_PROGRESS_VALUE = 10**300
_PROGRESS_TYPES: dict[str, tuple[type, ...]] = {"message": (str,), "_meta": (dict,)}


class PendingCall:
    request_id: int | None = None
    """What the server knows the call by, and its progress too."""
    task_id: str | None = None
    output: ServerOutput | None = None
    """Its server's. None where the words are the gateway's own, or go to no model."""
    answered_at = 0.0
    """When the call was made or, later, last brought answers."""

    def __init__(self, call: Call) -> None:
        self.first_round = call
        """The round that is sent to the server. Later ones only bring answers."""
        self.call = call
        """The latest round."""

    @property
    def has_open_question(self) -> bool:
        return False

    def handle_progress(self, params: Object) -> None:
        token = self.call.params.get("_meta", {}).get("progressToken")
        if token is not None and "progress" in params and _is_valid_progress_field("progress", params["progress"]):
            progress = {key: value for key, value in params.items() if _is_valid_progress_field(key, value)}
            progress.pop("progressToken", None)
            strip_claims(progress)
            self.relay(Outbound.PROGRESS, progress, partial(self._notify_progress, token))

    def relay(self, kind: Outbound, value: Any, deliver: Callable[[Any], object]) -> None:
        """Passes on what the server says about this call, through the filters."""
        call = self.call
        if self.output is None:
            deliver(value)
        else:
            recipient = Recipient(call.caller.principal, call.read_labels, call.id)
            self.output.notify(kind, value, recipient, deliver)

    def notify(self, method: str, params: Object) -> None:
        """On the stream of the latest round, whichever that is by now."""
        self.call.notify(jsonrpc.notification(method, params))

    def _notify_progress(self, token: object, params: Object) -> None:
        self.notify("notifications/progress", params | {"progressToken": token})


def _is_valid_progress_field(key: str, value: Any) -> bool:
    if key in ("progress", "total"):
        return type(value) in _NUMBER_TYPES and -_MAX_PROGRESS_VALUE < value < _MAX_PROGRESS_VALUE
    return type(value) in _PROGRESS_TYPES[key] if key in _PROGRESS_TYPES else value is not None
