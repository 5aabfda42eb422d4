"""The `requestState` that a client holds: unreadable, and good only for its own next round."""

import base64
import json
import os
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tidegate.core.call import Call, Continuation
from tidegate.store.secret import Secret
from tidegate.wire.codec import decode, encode
from tidegate.wire.jsonrpc import INVALID_PARAMS, MAX_REQUEST_DEPTH, RpcError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE = 12


class Seal:
    def __init__(self, secret: Secret, seconds: Callable[[], float]) -> None:
        self._secret = secret
        self._seconds = seconds

    def close(self, call: Call, state: Continuation) -> str:
        nonce, plain = os.urandom(_NONCE), encode([time.time() + self._seconds(), *state])
        return _as_text(nonce + self._cipher.encrypt(nonce, plain, _identity(call)))

    def open(self, call: Call, text: Any) -> Continuation:
        from cryptography.exceptions import InvalidTag

        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            if _as_text(sealed) != text:  # The decoder skips what it does not know.
                raise ValueError
            plain = self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], _identity(call))
        except (InvalidTag, ValueError, TypeError):
            problem = "This requestState was altered, or belongs to another request or caller."
            raise RpcError(INVALID_PARAMS, problem) from None
        expires_at, *state = decode(plain, MAX_REQUEST_DEPTH)
        if time.time() > expires_at:
            problem = (
                f"This requestState has expired: answers are awaited for {self._seconds():g} s."
            )
            raise RpcError(INVALID_PARAMS, problem)
        return Continuation(*state)

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._secret.key_for("requestState 1"))


def _as_text(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def _identity(call: Call) -> bytes:
    who, params = call.caller.principal, call.params
    what = [call.method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
    identity = [who.user, who.client, call.caller.endpoint, *what]
    return json.dumps(identity, sort_keys=True, default=lambda number: [str(number)]).encode()
