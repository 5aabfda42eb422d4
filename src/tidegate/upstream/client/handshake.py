"""The handshakes that open a connection: `server/discover` in the modern era, `initialize` in the legacy one."""

import re
from typing import Any, cast

from tidegate.core.wire import jsonrpc, revisions
from tidegate.core.wire.capabilities import parsed
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.revisions import GATEWAY_INFO, MODERN
from tidegate.upstream.client.connection import Timeouts, UpstreamConnection
from tidegate.upstream.errors import UpstreamProtocolError

_REVISION = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


class UnsupportedEra(UpstreamProtocolError):
    """The server rejected this era's handshake."""


async def discover(connection: UpstreamConnection, timeouts: Timeouts | None = None) -> Object:
    """Send `server/discover` and return its result, or raise `UnsupportedEra`."""
    connection.set_revision(MODERN)
    try:
        result = await _request_discover(connection, timeouts)
    except RpcError as error:
        raise UnsupportedEra(f"refused server/discover: {error.message}") from None
    # Some legacy servers answer any method with an empty result.
    versions = result.get("supportedVersions") if type(result) is dict else None
    if type(versions) is not list or MODERN not in versions:
        raise UnsupportedEra("speaks no revision of MCP that the gateway knows")
    return cast(Object, result)


async def _request_discover(connection: UpstreamConnection, timeouts: Timeouts | None) -> Any:
    try:
        return await connection.request("server/discover", {}, timeouts)
    except RpcError as error:
        data = error.body.get("data") if error.code == jsonrpc.UNSUPPORTED_VERSION else None
        supported = data.get("supported") if type(data) is dict else None
        if type(supported) is not list or MODERN not in supported:
            raise
    # It lists the very revision that it refused, as may happen behind a load balancer during an upgrade.
    return await connection.request("server/discover", {}, timeouts)


def apply_discovery(connection: UpstreamConnection, discovered: Object) -> None:
    """Put the connection in the modern era, with what `discover` returned."""
    connection.set_revision(MODERN)
    _store_handshake(connection, discovered)


async def initialize(connection: UpstreamConnection, capabilities: bytes) -> None:
    """Open a legacy session for a client with these capabilities, or raise `UnsupportedEra`."""
    connection.inbound_requests.client_caps = capabilities
    proposed, result = await _initialize_with_any_revision(connection, capabilities)
    if type(result) is not dict:
        raise UnsupportedEra("answered initialize with no result")
    chosen = result.get("protocolVersion")
    is_legacy = type(chosen) is str and _REVISION.fullmatch(chosen) and chosen < MODERN
    connection.set_revision(chosen if is_legacy else proposed)
    _store_handshake(connection, result)
    await connection.transport.send(jsonrpc.notification("notifications/initialized"))
    connection.transport.listen()


async def _initialize_with_any_revision(connection: UpstreamConnection, capabilities: bytes) -> tuple[str, Any]:
    params = {"capabilities": parsed(capabilities), "clientInfo": GATEWAY_INFO}
    for revision in connection.proposed_revisions:
        connection.set_revision(None)
        try:
            return revision, await connection.request("initialize", {"protocolVersion": revision} | params, None)
        except RpcError as error:
            rejection = error
        # A server should counter a revision that it lacks with one that it has, but some just refuse.
        if rejection.code == jsonrpc.UNSUPPORTED_VERSION or "version" not in rejection.message.lower():
            break
    raise UnsupportedEra(f"refused initialize: {rejection.message}")


def server_info_text(handshake: Object) -> str:
    """Return the name, title and description that a server gave for itself, as one text."""
    match handshake:
        case {"serverInfo": dict(info)} | {"_meta": {revisions.SERVER_INFO: dict(info)}}:
            parts = map(info.get, ("name", "title", "description"))
            return " ".join(part[:1000] for part in parts if type(part) is str)
    return ""


def _store_handshake(connection: UpstreamConnection, handshake: Object) -> None:
    connection.handshake_result = handshake
    capabilities, instructions = handshake.get("capabilities"), handshake.get("instructions")
    if type(capabilities) is dict:
        offered = {name: value for name, value in capabilities.items() if value is not None and value is not False}
        connection.server_capabilities = {name: value if type(value) is dict else {} for name, value in offered.items()}
    connection.instructions = instructions if type(instructions) is str else ""
