"""The levels of a server's log messages."""

from typing import Any

from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RpcError

LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
UNASKED = ""
"""The level of a session that has set none. It gets whatever a server sends by default."""


def checked_level(level: Any) -> str:
    if type(level) is not str or level not in LEVELS:
        raise RpcError(INVALID_PARAMS, f"The log level must be one of: {', '.join(LEVELS)}.")
    return level


def admits(wanted: str | None, level: str) -> bool:
    """Whether a client that asked for the level `wanted` gets a message of this level. None gets nothing."""
    return wanted is not None and (not wanted or LEVELS.index(level) >= LEVELS.index(wanted))
