"""Other people's HTTP servers, as processes on loopback."""

import socket
import subprocess
from contextlib import contextmanager

from tests.support.gateway import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def is_listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(argv, port, **options):
    with subprocess.Popen([str(word) for word in argv], **options) as process:
        try:
            eventually(lambda: process.poll() is not None or is_listening(port), within=60)
            assert process.poll() is None
            yield process
        finally:
            process.kill()
