"""The protocol's revisions, and the `_meta` keys that the stateless one puts on each message."""

from enum import StrEnum

from tidegate.core.version import __version__

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
SUPPORTED = (MODERN, *LEGACY)
WITH_BATCHES = "2025-03-26"
AUDIO_SINCE = "2025-03-26"
OPENINGS = ("initialize", "server/discover")

RESERVED = "io.modelcontextprotocol/"
PROTOCOL_VERSION = RESERVED + "protocolVersion"
CLIENT_CAPABILITIES = RESERVED + "clientCapabilities"
CLIENT_INFO = RESERVED + "clientInfo"
LOG_LEVEL = RESERVED + "logLevel"
SERVER_INFO = RESERVED + "serverInfo"
SUBSCRIPTION_ID = RESERVED + "subscriptionId"
RELATED_TASK = RESERVED + "related-task"

GATEWAY_META = "tidegate/"
PROVENANCE_KEY = GATEWAY_META + "provenance"
TELL_JUDGED = GATEWAY_META + "tellJudged"
"""In the `_meta` of a session's call, this asks for the notification `JUDGED` once the guards have passed the call."""
JUDGED = "notifications/tidegate/judged"
GATEWAY_INFO = {"name": "tidegate", "title": "Tidegate", "version": __version__}


class Era(StrEnum):
    """The two families of revisions.

    Pins store these members' names, and replicas exchange them, so never rename one.
    """

    MODERN = "modern"
    """No handshake and no session: each request says who sends it."""
    LEGACY = "legacy"
    """A session that opens with `initialize`."""
