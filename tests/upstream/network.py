"""A TLS front and an HTTP proxy. Each leads only to the loopback ports that it was given."""

import select
import socket
import socketserver
import ssl
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.background import serve_in_background


@contextmanager
def _serving(handle):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        stop = serve_in_background(server)
        try:
            yield server.server_address[1]
        finally:
            stop()


def _join(near, port, already_read=b""):
    with socket.create_connection(("127.0.0.1", port)) as far:
        far.sendall(already_read)
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (chunk := source.recv(1 << 16)):
                    return
                (far if source is near else near).sendall(chunk)


def tls_front(certificate, port):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            _join(secured, port)

    return _serving(handle)


def proxy(ports, greetings, heads):
    """By host name: where it leads, and how it answers CONNECT. `heads` gathers what it reads."""

    def handle(connection):
        head = connection.recv(1 << 16)
        heads.append(head.decode())
        verb, target, _ = head.decode().split(" ", 2)
        host = urlsplit(f"//{target}" if verb == "CONNECT" else target).hostname
        if host not in ports:
            connection.sendall(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
        elif verb == "CONNECT":
            connection.sendall(greetings.get(host, b"HTTP/1.1 200 Connection established\r\n\r\n"))
            _join(connection, ports[host])
        else:
            _join(connection, ports[host], head)

    return _serving(handle)
