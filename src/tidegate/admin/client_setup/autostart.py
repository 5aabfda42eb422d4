"""Finding the gateway that clients share, and starting it when there is none."""

import asyncio
import fcntl
import os
import socket
import subprocess
from contextlib import suppress

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.records import SetupStore
from tidegate.config.locations import GatewayPaths
from tidegate.config.variables import variable_names
from tidegate.runtime.control_socket import broadcast_command
from tidegate.upstream.errors import Unavailable

_START_TIMEOUT = 60
_POLL_INTERVAL = 0.05


class GatewayStartError(Unavailable):
    pass


async def try_connect(gateway_paths: GatewayPaths) -> tuple[socket.socket, int] | None:
    """A connection and a pid. The path is asked for each time: an old one could be anybody's."""
    for gateway in await broadcast_command(gateway_paths.data, {"do": "locate"}):
        if gateway.get("socket"):
            sock = socket.socket(socket.AF_UNIX)
            sock.setblocking(False)
            try:
                await asyncio.get_running_loop().sock_connect(sock, gateway["socket"])
            except OSError:
                sock.close()  # It is stopping.
            else:
                return sock, gateway["pid"]
    return None


async def ensure_running(gateway_paths: GatewayPaths) -> None:
    """The gateway inherits the lock and holds it for life, so racing launchers start one."""
    store, has_started = SetupStore(gateway_paths.data), False
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT):
            while not (connected := await try_connect(gateway_paths)):
                with store.path_for("gateway.lock").open("a") as lock, suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
    with store.path_for("start.log").open("wb") as log:
        # By way of a shell that leaves at once: a client may end all its descendants as it quits.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[lock_fd],
            cwd=gateway_paths.data,
            env=os.environ | config_variables(gateway_paths) | {"PATH": os.pathsep.join(folders)},
            start_new_session=True,
        )


def _last_log_line(store: SetupStore) -> str:
    lines = store.path_for("start.log").read_text(errors="replace").splitlines()
    return lines[-1].removeprefix("error: ") if lines else "See `tidegate logs`"
