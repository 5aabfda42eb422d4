"""The mock's three transports, with a thread for each connection."""

import json
import select
import socket
import socketserver
import sys
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from tests.support.background import serve_in_background


@dataclass(eq=False)
class Peer:
    """A process, or a session."""

    channel: object = None
    """Where unasked messages go, while there is such a place."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    pid: int | None = None
    environment: dict | None = None
    revision: str | None = None
    capabilities: dict | None = None
    is_open: bool = True


def serve_stdio(mock, port):
    server = _Server(mock, port, _StdioHandler)
    relay = Path(__file__).with_name("relay.py")
    entry = {"command": sys.executable, "args": ["-I", "-S", str(relay), str(server.port)]}
    return entry, server.port, server.stop


def serve_http(mock, port):
    server = _Server(mock, port, _HttpHandler)
    return {"url": f"http://127.0.0.1:{server.port}/mcp"}, server.port, server.stop


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, mock, port, handler):
        super().__init__(("127.0.0.1", port), handler)
        self.mock, self.port, self._sockets = mock, self.server_address[1], []
        self._stop = serve_in_background(self)

    def verify_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.append(request)
        return True

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)

    def stop(self):
        self._stop()
        for connection in self._sockets:
            _Lines(connection).close()


class _Lines:
    def __init__(self, connection):
        self._connection = connection
        self._lock = threading.RLock()

    def write(self, data):
        self.write_raw(data + b"\n")

    def write_raw(self, data):
        with self._lock, suppress(OSError):
            self._connection.sendall(data)

    def close(self):
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)


class _Events(_Lines):
    """An SSE response, which begins with its first event."""

    has_begun = False

    def write(self, data):
        with self._lock:
            self.begin()
            self.write_raw(b"data: %b\n\n" % data)

    def begin(self):
        if not self.has_begun:
            self.has_begun = True
            self.write_raw(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")


class _StdioHandler(socketserver.StreamRequestHandler):
    def handle(self):
        mock = self.server.mock
        peer = Peer(_Lines(self.connection), **json.loads(self.rfile.readline()))
        mock.peers.append(peer)
        try:
            for line in self.rfile:
                if request := mock.take(peer, json.loads(line), peer.channel, {}):
                    _in_thread(_answer_on_channel, request)
        finally:
            peer.is_open = False


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None):
        """For `intercept` too, which finds the request's JSON in `message`."""
        self.send_response(status)
        for name, value in ({"content-type": "application/json"} | (headers or {})).items():
            self.send_header(name, value)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return True

    def do_POST(self):
        self.mock = self.server.mock
        self.message = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        if self.mock.intercept and self.mock.intercept(self):
            return
        (self._old_sse if self.mock.transport == "sse" else self._streamable)()

    do_GET = do_DELETE = do_POST

    def _old_sse(self):
        if self.command == "GET":
            peer = Peer(_Events(self.connection))
            self.mock.peers.append(peer)
            peer.channel.begin()
            peer.channel.write_raw(f"event: endpoint\ndata: /messages?{peer.id}\n\n".encode())
            self._await_hang_up()
            peer.is_open = False
        elif "?" not in self.path:
            self.reply(405)
        elif peer := self._session(self.path.partition("?")[2]):
            if request := self.mock.take(peer, self.message, peer.channel, self._headers()):
                _in_thread(_answer_on_channel, request)
            self.reply(202)

    def _streamable(self):
        is_modern = self.headers.get("mcp-protocol-version") == "2026-07-28"
        if self.message.get("method") == "initialize" or is_modern:
            self._post(Peer())
        elif not (peer := self._session(self.headers.get("mcp-session-id"))):
            return
        elif self.command == "POST":
            self._post(peer)
        elif self.command == "DELETE":
            peer.is_open = False
            self.reply(200)
        else:
            channel = _Events(self.connection)
            channel.begin()
            peer.channel = channel
            self._await_hang_up()

    def _post(self, peer):
        events = _Events(self.connection)
        request = self.mock.take(peer, self.message, events, self._headers())
        if request is None:
            self.reply(202)
            return
        request.http = self
        answered = threading.Event()
        if request.is_modern:
            _in_thread(self._cancel_on_hang_up, request, answered)
        response = self.mock.answer(request)
        answered.set()
        if response is None or events.has_begun:
            if response:
                request.write(response)
            self.close_connection = True
        elif request.method == "initialize" and "result" in response:
            self.mock.peers.append(peer)
            self.reply(200, response, {"mcp-session-id": peer.id})
        else:
            code = response.get("error", {}).get("code") if request.is_modern else None
            self.reply({-32601: 404, -32020: 400, -32021: 400, -32022: 400}.get(code, 200), response)

    def _session(self, session_id):
        peer = next((one for one in self.mock.peers if one.id == session_id and one.is_open), None)
        if peer is None:
            self.reply(404 if session_id else 400)
        return peer

    def _headers(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def _await_hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.recv(1)

    def _cancel_on_hang_up(self, request, answered):
        poll = select.poll()
        with suppress(ValueError):
            poll.register(self.connection, select.POLLIN)
        while not answered.wait(0.02):
            if poll.poll(0) and not answered.is_set():
                request.cancelled.set()
                return


def _answer_on_channel(request):
    if response := request.mock.answer(request):
        request.write(response)


def _in_thread(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
