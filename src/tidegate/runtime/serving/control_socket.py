"""How a command reaches a data folder's running gateways: a socket that only its owner can open."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tidegate.core.errors import UserError
from tidegate.core.wire import jsonrpc
from tidegate.core.wire.codec import Object, encode

_SOCKET_DIR = "running"
_RESPONSE_TIMEOUT = 60


@asynccontextmanager
async def serve_control_socket(data_dir: Path, handler: Callable[[Object], Awaitable[Object]]) -> AsyncIterator[None]:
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
    link.parent.mkdir(mode=0o700, exist_ok=True)
    # A socket's path is limited to about 100 bytes, which a data folder's may exceed.
    with tempfile.TemporaryDirectory(prefix="tidegate-", dir="/tmp") as private:
        server = await asyncio.start_unix_server(serve, path := Path(private, "control"))
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        try:
            yield
        finally:
            link.unlink(missing_ok=True)
            server.close()


def is_running(data_dir: Path) -> bool:
    return any(link.exists() for link in (data_dir / _SOCKET_DIR).glob("*"))


async def broadcast_command(data_dir: Path, command: Object) -> list[Object]:
    """The answer of each gateway. There may be several, as each `tidegate stdio` is one."""
    answers = []
    for link in sorted((data_dir / _SOCKET_DIR).glob("*")):
        try:
            if link.stat().st_uid != link.lstat().st_uid:
                continue  # After a reboot, anyone can take the name that the link leads to.
            async with asyncio.timeout(_RESPONSE_TIMEOUT):
                reader, writer = await asyncio.open_unix_connection(link.readlink())
                writer.write(encode(command) + b"\n")
                answer = await reader.read()
                writer.close()
        except (ConnectionError, FileNotFoundError):
            link.unlink(missing_ok=True)  # It was killed.
        except PermissionError:
            continue
        except TimeoutError:
            raise UserError(f"The gateway with pid {link.name} does not answer.") from None
        else:
            answers += [jsonrpc.parse(answer)] if answer else []
    return answers
