"""Finding the gateway that clients share, and starting it when there is none."""

import asyncio
import os
import socket
from contextlib import suppress

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.records import SetupStore
from tidegate.config.locations import GatewayPaths
from tidegate.config.variables import variable_names
from tidegate.core.platform.locks import lock_without_waiting
from tidegate.core.platform.processes import start_daemon
from tidegate.core.platform.sockets import connect_local
from tidegate.runtime.serving.control_socket import broadcast_command
from tidegate.upstream.errors import Unavailable

_START_TIMEOUT = 60
_POLL_INTERVAL = 0.05


class GatewayStartError(Unavailable):
    pass


async def try_connect(gateway_paths: GatewayPaths) -> tuple[socket.socket, int] | None:
    """A connection and a pid. The path is asked for each time: an old one could be anybody's."""
    for gateway in await broadcast_command(gateway_paths.data, {"do": "locate"}):
        if gateway.get("socket"):
            with suppress(OSError):  # It is stopping.
                return await connect_local(gateway["socket"]), gateway["pid"]
    return None


async def ensure_running(gateway_paths: GatewayPaths) -> None:
    """The gateway inherits the lock and holds it for life, so racing launchers start one."""
    store, has_started = SetupStore(gateway_paths.data), False
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT):
            while not (connected := await try_connect(gateway_paths)):
                with store.path_for("gateway.lock").open("a") as lock, suppress(BlockingIOError):
                    lock_without_waiting(lock.fileno())
                    if has_started:
                        raise GatewayStartError(f"did not start. {_last_log_line(store)}")
                    _spawn_gateway(gateway_paths, store, lock.fileno())
                    has_started = True
                await asyncio.sleep(_POLL_INTERVAL)
            connected[0].close()
            return
    raise GatewayStartError(f"did not start within {_START_TIMEOUT} s. See `tidegate logs`")


def config_variables(gateway_paths: GatewayPaths) -> dict[str, str]:
    with suppress(OSError):
        return gateway_entry.forwarded_variables(
            os.environ, variable_names(gateway_paths.config.read_text(errors="replace"))
        )
    return {}


def _spawn_gateway(gateway_paths: GatewayPaths, store: SetupStore, lock_fd: int) -> None:
    folders = dict.fromkeys(filter(os.path.isabs, [*store.load_search_path(), *os.get_exec_path()]))
    command = [*gateway_entry.TIDEGATE_COMMAND, "serve-on-demand", str(gateway_paths.config), str(gateway_paths.data)]
    env = os.environ | config_variables(gateway_paths) | {"PATH": os.pathsep.join(folders)}
    with store.path_for("start.log").open("wb") as log:
        start_daemon(command, env, gateway_paths.data, log, lock_fd)


def _last_log_line(store: SetupStore) -> str:
    lines = store.path_for("start.log").read_text(errors="replace").splitlines()
    return lines[-1].removeprefix("error: ") if lines else "See `tidegate logs`"
