"""The stdio bridge that a connected client launches, and the start of the shared gateway on demand."""

import asyncio
import errno
import os
import socket
from contextlib import suppress

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.registry import get_client_app
from tidegate.config.addresses import Remote
from tidegate.config.locations import GatewayPaths
from tidegate.config.variables import variable_names
from tidegate.core.errors import ERROR_PREFIX, UserError
from tidegate.core.platform.locks import lock_without_waiting
from tidegate.core.platform.processes import start_daemon
from tidegate.core.platform.sockets import attach_protocol, connect_local
from tidegate.core.wire.codec import Object
from tidegate.endpoint.stdio.bridge import StdioBridge
from tidegate.endpoint.stdio.pipes import StdioPipes
from tidegate.runtime.serving.control_socket import broadcast_command
from tidegate.upstream.errors import Unavailable, UpstreamError, UpstreamHttpError, UpstreamUnreachable

_START_TIMEOUT = 60
_POLL_INTERVAL = 0.05


class GatewayStartError(Unavailable):
    """The shared gateway did not start, or does not answer. The message continues "The gateway …"."""


class AutostartBridge(StdioBridge):
    """Relays a client's stdio to the shared gateway's local socket, with that client's key."""

    def __init__(self, client: str, paths: GatewayPaths, endpoint: str, pipes: StdioPipes, limit: int) -> None:
        name = get_client_app(client).name
        self._remedy = f"Run `tidegate connect {name}`, and restart the client."
        key = SetupStore(paths.data).load_key(name)
        if not (key and key.isascii() and key.isprintable()):
            raise UserError(f"{name} has no key in {paths.data}. {self._remedy}")
        gateway = Remote(f"http://localhost{endpoint}", {"authorization": f"Bearer {key}"})
        super().__init__(gateway, pipes, limit, self._dial)
        self._paths = paths
        self._variables_sent_to_pid: int | None = None

    async def relay(self, message: Object) -> Object:
        """Relay a request, and start the gateway if it is not running.

        Only a request starts it, so a gateway that was stopped stays stopped until it is needed.
        """
        try:
            return await super().relay(message)
        except UpstreamUnreachable:
            await _ensure_running(self._paths)
            return await super().relay(message)

    def describe_error(self, error: UpstreamError) -> str:
        if isinstance(error, UpstreamHttpError) and error.status == 401:
            return f"This client's key has been revoked. {self._remedy}"
        if isinstance(error, GatewayStartError | UpstreamUnreachable):
            return f"The gateway {str(error).rstrip('.')}."
        return super().describe_error(error)

    async def _dial(self, protocol: asyncio.Protocol) -> None:
        """Connect to the gateway, and send each new gateway process this client's values for the config's variables."""
        try:
            connected = await _try_connect(self._paths)
        except UserError as error:
            raise GatewayStartError(f"is stuck. {error}") from None
        if connected is None:
            raise OSError(errno.ECONNREFUSED, "it is not running")
        sock, pid = connected
        if pid != self._variables_sent_to_pid and (variables := _config_variables(self._paths)):
            await broadcast_command(self._paths.data, {"do": "supply", "variables": variables})
        self._variables_sent_to_pid = pid
        await attach_protocol(sock, protocol)


async def _try_connect(paths: GatewayPaths) -> tuple[socket.socket, int] | None:
    """Return a socket to a running gateway and its pid, or None if there is none.

    The socket's path is looked up each time, since another process could have taken over an old path.
    """
    for gateway in await broadcast_command(paths.data, {"do": "locate"}):
        if gateway.get("socket"):
            with suppress(OSError):  # That gateway is shutting down.
                return await connect_local(gateway["socket"]), gateway["pid"]
    return None


async def _ensure_running(paths: GatewayPaths) -> None:
    """Start the gateway if it is not running, and wait until it accepts connections.

    The gateway inherits the lock and holds it for life, so bridges that race start only one gateway.
    """
    store, has_started = SetupStore(paths.data), False
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT):
            while not (connected := await _try_connect(paths)):
                with store.path_for("gateway.lock").open("a") as lock, suppress(BlockingIOError):
                    lock_without_waiting(lock.fileno())
                    if has_started:
                        raise GatewayStartError(f"did not start. {_last_log_line(store)}")
                    _spawn_gateway(paths, store, lock.fileno())
                    has_started = True
                await asyncio.sleep(_POLL_INTERVAL)
            connected[0].close()
            return
    raise GatewayStartError(f"did not start within {_START_TIMEOUT} s. See `tidegate logs`")


def _config_variables(paths: GatewayPaths) -> dict[str, str]:
    """Return this client's values for the variables that the config uses."""
    with suppress(OSError):
        return gateway_entry.forwarded_variables(os.environ, variable_names(paths.config.read_text(errors="replace")))
    return {}


def _spawn_gateway(paths: GatewayPaths, store: SetupStore, lock_fd: int) -> None:
    folders = dict.fromkeys(filter(os.path.isabs, [*store.load_search_path(), *os.get_exec_path()]))
    command = [*gateway_entry.TIDEGATE_COMMAND, "serve-on-demand", str(paths.config), str(paths.data)]
    env = os.environ | _config_variables(paths) | {"PATH": os.pathsep.join(folders)}
    with store.path_for("start.log").open("wb") as log:
        start_daemon(command, env, paths.data, log, lock_fd)


def _last_log_line(store: SetupStore) -> str:
    lines = store.path_for("start.log").read_text(errors="replace").splitlines()
    return lines[-1].removeprefix(ERROR_PREFIX) if lines else "See `tidegate logs`"
