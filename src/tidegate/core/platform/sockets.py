"""Local (Unix domain) sockets, which only this user's processes can reach."""

import asyncio
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def private_listener(name: str, backlog: int) -> Iterator[socket.socket]:
    """Listen on a local socket in a new private folder, which is removed afterwards.

    The folder is in /tmp because a socket's path is limited to about 100 bytes, which a data folder's may exceed.
    """
    with (
        tempfile.TemporaryDirectory(prefix="tidegate-", dir="/tmp") as folder,
        socket.create_server(f"{folder}/{name}", family=socket.AF_UNIX, backlog=backlog) as sock,
    ):
        yield sock


async def connect_local(path: str) -> socket.socket:
    """Return a non-blocking socket that is connected to the local socket at `path`."""
    sock = socket.socket(socket.AF_UNIX)
    sock.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(sock, path)
    except BaseException:
        sock.close()
        raise
    return sock


async def attach_protocol(sock: socket.socket, protocol: asyncio.Protocol) -> None:
    """Hand a connected local socket to an asyncio protocol."""
    await asyncio.get_running_loop().create_unix_connection(lambda: protocol, sock=sock)
