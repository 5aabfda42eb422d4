"""The MCP Server Card, and the AI catalog that points to it. Both are public, so they name no upstream server."""

import hashlib
import re
from urllib.parse import urlsplit

from tidegate.core.net.request import HttpRequest
from tidegate.core.wire.codec import Object, encode
from tidegate.core.wire.revisions import GATEWAY_INFO, SUPPORTED

CARD_PATH, CATALOG_PATH = "/mcp/server-card", "/.well-known/ai-catalog.json"

_CARD_TYPE = "application/mcp-server-card+json"
_PUBLIC_HEADERS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-methods", b"GET"),
    (b"access-control-allow-headers", b"Content-Type, If-None-Match"),
    (b"access-control-expose-headers", b"ETag"),
    (b"cache-control", b"public, max-age=3600"),
]


async def serve_discovery(request: HttpRequest, public_url: str | None) -> None:
    """Serve the card or the catalog. With no `public_url` this echoes the Host header, which has been checked."""
    request.response_headers += _PUBLIC_HEADERS
    if request.method == "OPTIONS":
        return await request.respond(204)
    base = public_url or f"http://{request.headers['host']}"
    host = re.sub("[^a-z0-9.]", "-", urlsplit(base).hostname or "")
    is_card = request.path == CARD_PATH
    document = _server_card(base, host) if is_card else _ai_catalog(base, host)
    etag = f'"{hashlib.sha256(encode(document)).hexdigest()[:16]}"'
    request.response_headers.append((b"etag", etag.encode()))
    if etag in request.headers.get("if-none-match", ""):
        return await request.respond(304)
    media_type = _CARD_TYPE if is_card else "application/ai-catalog+json"
    return await request.respond(200, document, media_type.encode())


def _server_card(base: str, host: str) -> Object:
    remote = {"type": "streamable-http", "url": f"{base}/mcp"}
    return {
        "$schema": "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json",
        "name": ".".join(reversed(host.split("."))) + "/tidegate",
        "title": GATEWAY_INFO["title"],
        "version": GATEWAY_INFO["version"],
        "description": "An MCP gateway. This card's format is experimental.",
        "remotes": [remote | {"supportedProtocolVersions": SUPPORTED}],
    }


def _ai_catalog(base: str, host: str) -> Object:
    entry = {"identifier": f"urn:air:{host}:mcp:tidegate", "type": _CARD_TYPE}
    return {"specVersion": "1.0", "entries": [entry | {"url": base + CARD_PATH}]}
