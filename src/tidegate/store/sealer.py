"""Authenticated encryption (AES-GCM) of JSON values."""

import base64
import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tidegate.core.wire.codec import decode, encode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class Sealer:
    """Encrypts and decrypts values under one key. A value opens only with the associated data that sealed it.

    The key is derived, and `cryptography` imported, on first use: the import costs start-up time and memory.
    """

    def __init__(self, key: Callable[[], bytes]) -> None:
        self._key = key

    def seal(self, value: Any, associated_data: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64url(nonce + self._cipher.encrypt(nonce, encode(value), associated_data))

    def unseal(self, text: Any, associated_data: bytes) -> Any:
        """Return the value, or None if the text was altered or was sealed with another key or associated data."""
        from cryptography.exceptions import InvalidTag

        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            if base64url(sealed) != text:  # The decoder skips invalid characters.
                return None
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], associated_data)
        except (InvalidTag, ValueError, TypeError):
            return None
        return decode(plain, MAX_REPLY_DEPTH)

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._key())


def base64url(data: bytes) -> str:
    """Encode as URL-safe base64, without padding."""
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
