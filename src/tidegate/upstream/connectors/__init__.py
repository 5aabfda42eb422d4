"""The kinds of upstream: one `Connector` for each type of address in the config.

A connector hands back a connection that speaks MCP, whatever is behind it. Pins, labels, guards and filters therefore
apply to every kind unchanged, and no other part of `upstream/` asks which kind a server is.

To add a kind, write its module here and add its address type to `CONNECTORS`.
"""

from collections.abc import Callable
from typing import Any

from tidegate.config.addresses import Command, Remote
from tidegate.upstream.connectors.base import Connector, ConnectorDeps
from tidegate.upstream.connectors.command import CommandConnector
from tidegate.upstream.connectors.url import UrlConnector

CONNECTORS: dict[type, Callable[[Any, ConnectorDeps], Connector]] = {
    Command: CommandConnector,
    Remote: UrlConnector,
}


def connector_for(deps: ConnectorDeps) -> Connector:
    """Build the connector that is registered for the exact type of the server's address."""
    address = deps.server.address
    return CONNECTORS[type(address)](address, deps)
