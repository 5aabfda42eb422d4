"""What a connected client launches: a bridge to the shared gateway, with that client's key."""

import asyncio
import errno

from tidegate.admin.client_setup import autostart
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import get_client_app
from tidegate.config.addresses import Remote
from tidegate.config.locations import GatewayPaths
from tidegate.core.errors import UserError
from tidegate.core.platform.sockets import attach_protocol
from tidegate.core.wire.codec import Object
from tidegate.endpoint.stdio.bridge import StdioBridge
from tidegate.endpoint.stdio.pipes import StdioPipes
from tidegate.runtime.serving.control_socket import broadcast_command
from tidegate.upstream.errors import UpstreamError, UpstreamHttpError, UpstreamUnreachable


class AutostartBridge(StdioBridge):
    def __init__(self, client: str, gateway_paths: GatewayPaths, endpoint: str, pipes: StdioPipes, limit: int) -> None:
        name = get_client_app(client).name
        self._remedy = f"Run `tidegate connect {name}`, and restart the client."
        key = SetupStore(gateway_paths.data).load_key(name)
        if not (key and key.isascii() and key.isprintable()):
            raise UserError(f"{name} has no key in {gateway_paths.data}. {self._remedy}")
        gateway = Remote(f"http://localhost{endpoint}", {"authorization": f"Bearer {key}"})
        super().__init__(gateway, pipes, limit, self._dial)
        self._gateway_paths = gateway_paths
        self._variables_sent_to_pid: int | None = None

    async def relay(self, message: Object) -> Object:
        """Only a request starts the gateway: one that was stopped stays so until it is needed."""
        try:
            return await super().relay(message)
        except UpstreamUnreachable:
            await autostart.ensure_running(self._gateway_paths)
            return await super().relay(message)

    def describe_error(self, error: UpstreamError) -> str:
        if isinstance(error, UpstreamHttpError) and error.status == 401:
            return f"This client's key has been revoked. {self._remedy}"
        if isinstance(error, autostart.GatewayStartError | UpstreamUnreachable):
            return f"The gateway {str(error).rstrip('.')}."
        return super().describe_error(error)

    async def _dial(self, protocol: asyncio.Protocol) -> None:
        try:
            connected = await autostart.try_connect(self._gateway_paths)
        except UserError as error:
            raise autostart.GatewayStartError(f"is stuck. {error}") from None
        if connected is None:
            raise OSError(errno.ECONNREFUSED, "it is not running")
        sock, pid = connected
        if pid != self._variables_sent_to_pid and (variables := autostart.config_variables(self._gateway_paths)):
            await broadcast_command(self._gateway_paths.data, {"do": "supply", "variables": variables})
        self._variables_sent_to_pid = pid
        await attach_protocol(sock, protocol)
