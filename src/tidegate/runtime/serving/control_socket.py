"""The socket by which commands reach a data folder's running gateways. Only the folder's owner can open it.

Each gateway links its socket as `running/PID`. A connection carries one line of JSON, and then one reply.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tidegate.core.errors import UserError
from tidegate.core.platform.files import link_and_target_share_owner, make_private_folder
from tidegate.core.platform.processes import login_name
from tidegate.core.platform.sockets import open_local_stream, private_listener
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object, encode

_SOCKET_DIR = "running"
_RESPONSE_TIMEOUT = 60


@asynccontextmanager
async def serve_control_socket(data_dir: Path, handler: Callable[[Object], Awaitable[Object]]) -> AsyncIterator[None]:
    """Answer commands until the block ends. A `UserError` from the handler is sent as the reply's `error`."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, jsonrpc.RpcError):
            try:
                answer = await handler(jsonrpc.parse(await reader.readline()))
            except UserError as error:
                answer = {"error": str(error)}
            writer.write(encode(answer))
            await writer.drain()
        writer.close()

    link = data_dir / _SOCKET_DIR / str(os.getpid())
    make_private_folder(link.parent, parents=False)
    with private_listener("control") as sock:
        server = await asyncio.start_server(serve, sock=sock.dup())
        link.unlink(missing_ok=True)
        link.symlink_to(sock.getsockname())
        try:
            yield
        finally:
            link.unlink(missing_ok=True)
            server.close()


def is_running(data_dir: Path) -> bool:
    return any(link.exists() for link in (data_dir / _SOCKET_DIR).glob("*"))


async def broadcast_command(data_dir: Path, command: Object) -> list[Object]:
    """Send a command to each gateway, and return their replies. Each worker and each `tidegate stdio` is one."""
    answers = []
    for link in sorted((data_dir / _SOCKET_DIR).glob("*")):
        try:
            if not link_and_target_share_owner(link):
                continue  # After a reboot, anyone can take the name that the link leads to.
            async with asyncio.timeout(_RESPONSE_TIMEOUT):
                reader, writer = await open_local_stream(link.readlink())
                writer.write(encode(command) + b"\n")
                answer = await reader.read()
                writer.close()
        except (ConnectionError, FileNotFoundError):
            link.unlink(missing_ok=True)  # That gateway was killed.
        except PermissionError:
            continue
        except TimeoutError:
            raise UserError(f"The gateway with pid {link.name} does not answer.") from None
        else:
            answers += [jsonrpc.parse(answer)] if answer else []
    return answers


def os_user() -> str:
    """Name the user at the terminal, as the audit records them."""
    return f"os:{login_name()}"
