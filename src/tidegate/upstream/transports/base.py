"""What a transport does, and whom it tells.

What a transport needs of a credential that can change.
"""

import re
from collections.abc import Mapping
from typing import Protocol

from tidegate.core.wire.codec import MalformedJson, Object, decode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH, RequestId
from tidegate.upstream.errors import UpstreamError

_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID_FIRST = re.compile(rb'\s*\{\s*(?:%b\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,(?!\s*"method")' % _VERSION)
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*%b\s*)?\}\s*$' % _VERSION)


class Receiver(Protocol):
    def receive(self, message: Object, related_id: RequestId | None) -> None:
        """A message came; `during` names the request on whose stream, if the transport knows."""

    def fail(self, request_id: RequestId | None, error: UpstreamError) -> None:
        """This request will get no answer. With None, none of those now waiting will."""

    def end(self, error: UpstreamError) -> None:
        """The transport can carry nothing more."""


class Transport(Protocol):
    has_streams: bool
    """Whether each request has a stream of its own, which can be closed to cancel it."""

    async def send(self, message: Object, headers: Mapping[str, str] | None = None) -> None:
        """Send a message, once. Answers go to the receiver."""

    def release(self, request_id: RequestId, *, answered: bool) -> None:
        """Let go of whatever was held for a request."""

    def set_revision(self, revision: str | None) -> None:
        """Speak this revision from now on; None while a handshake has yet to say which."""

    def listen(self) -> None:
        """Start to take what a session's server sends unasked."""

    async def close(self) -> None: ...


class DuplexTransport:
    """A transport on which everything shares one channel, which is open from the start."""

    has_streams = False

    def release(self, request_id: RequestId, *, answered: bool) -> None:
        pass

    def set_revision(self, revision: str | None) -> None:
        pass

    def listen(self) -> None:
        pass


def parse_messages(data: bytes) -> list[Object]:
    """The JSON-RPC messages in a line, event or body. Raises `MalformedJson` if there are none."""
    value = decode(data, MAX_REPLY_DEPTH)
    messages = value if type(value) is list else [value]
    for message in messages:
        if type(message) is not dict or not ("jsonrpc" in message or _is_bare_reply(message)):
            raise MalformedJson("it is not JSON-RPC")
    return messages


def _is_bare_reply(message: Object) -> bool:
    return len(message) == 2 and "id" in message and ("result" in message or "error" in message)


def deliver(data: bytes, receiver: Receiver, related_id: RequestId | None = None) -> bool:
    """Pass on a line or event, and say whether it could be read.

    One that cannot, but is plainly the answer to a request, fails that request at once.
    """
    try:
        messages = parse_messages(data)
    except MalformedJson as error:
        if (request_id := sniff_response_id(data)) is not None and b'"jsonrpc"' in data:
            receiver.fail(request_id, unreadable_error(error))
        return False
    for message in messages:
        receiver.receive(message, related_id)
    return True


def sniff_response_id(data: bytes) -> int | None:
    found = _ID_FIRST.match(data) or (data.startswith(b"{") and _ID_LAST.search(data[-80:]))
    return int(found[1]) if found else None


def unreadable_error(error: Exception) -> UpstreamError:
    return UpstreamError(f"sent an answer that cannot be read: {error}")
