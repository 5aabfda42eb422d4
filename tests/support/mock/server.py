"""What the mock answers, on any transport."""

import itertools
import json
import queue
import threading
from dataclasses import dataclass, field

from tests.support.mock.transports import serve_http, serve_stdio
from tests.support.schemas import check_sent_upstream
from tests.support.wire import LEGACY, MODERN

NO_ANSWER = object()

_META = "io.modelcontextprotocol/"


class Fault(Exception):
    def __init__(self, code, message="refused", data=None):
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


@dataclass(eq=False)
class Request:
    mock: "MockServer"
    peer: object
    """The process or session that it came to."""
    message: dict
    channel: object
    """Where its answer goes: `write(bytes)` sends a line or event, and `close()` hangs up."""
    headers: dict
    cancelled: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self):
        self.method = self.message.get("method")
        self.params = self.message.get("params") or {}
        self.arguments = self.params.get("arguments") or {}
        self.meta = self.params.get("_meta") or {}
        self.is_modern = _META + "protocolVersion" in self.meta

    def write(self, data):
        self.channel.write(data if isinstance(data, bytes) else json.dumps(data).encode())

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def progress(self, progress, **params):
        token = self.meta["progressToken"]
        self.notify("notifications/progress", progressToken=token, progress=progress, **params)

    def ask(self, method, **params):
        """Send a legacy server's request, and give the whole response."""
        return self.mock.ask(self.channel, method, params)


class MockServer:
    def __init__(self, transport="http", revisions=(LEGACY,), port=0):
        """The transport is `stdio`, `http`, or the old `sse`."""
        self.transport = transport
        self.revisions = list(revisions)
        self.capabilities = {kind: {"listChanged": True} for kind in ("tools", "prompts", "resources")}
        self.instructions = None
        self.lists = {"tools": [], "prompts": [], "resources": [], "resourceTemplates": []}
        self.seen = []
        """Every request and notification, in order."""
        self.peers = []
        self.listens = []
        self._listens_lock = threading.Lock()
        self.intercept = None
        """Over HTTP: called first with the `http.server` handler, and says whether it answered."""
        self.handlers = {
            "initialize": self._initialize,
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
            "ping": lambda request: {},
            "tools/call": lambda request: self._tools[request.params["name"]](request),
        }
        for kind in self.lists:
            method = "resources/templates/list" if kind == "resourceTemplates" else f"{kind}/list"
            self.handlers[method] = lambda request, kind=kind: {kind: self.lists[kind]}
        self._tools = {}
        self._asked = {}
        self._ids = itertools.count(1)
        self._schema_faults = []
        serve = serve_stdio if transport == "stdio" else serve_http
        address, self.port, self._stop = serve(self, port)
        # It taints nobody, so that the guard holds nothing in tests that are about other things.
        self.entry = address | {"reads": []}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._stop()
        for request in self.seen:
            request.cancelled.set()
        assert not self._schema_faults

    def tool(self, name=None, **definition):
        def add(handler):
            tool = {
                "name": name or handler.__name__,
                "inputSchema": {"type": "object", "properties": {}},
            }
            self.lists["tools"].append(tool | definition)
            self._tools[tool["name"]] = handler
            return handler

        return add

    def on(self, method):
        return lambda handler: self.handlers.update({method: handler})

    def received(self, method="tools/call"):
        return [request for request in self.seen if request.method == method]

    def announce(self, method, **params):
        """Notify every open session and listen stream."""
        for peer in self.peers:
            if peer.channel and peer.revision:
                peer.channel.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode())
        with self._listens_lock:
            listens = list(self.listens)
        for listen in listens:
            if not listen.cancelled.is_set():
                listen.notify(method, _meta={_META + "subscriptionId": listen.message["id"]}, **params)

    def ask(self, channel, method, params):
        request_id = f"ask-{next(self._ids)}"
        answers = self._asked[request_id] = queue.Queue()
        message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        channel.write(json.dumps(message).encode())
        try:
            return answers.get(timeout=30)
        except queue.Empty:  # As when a test has killed the gateway.
            raise Fault(-32603, "The question was never answered.") from None

    def take(self, peer, message, channel, headers):
        """Note a message. Gives the request, if it is one to answer."""
        if "method" not in message:
            if message["id"] in self._asked:
                self._asked[message["id"]].put(message)
            return None
        request = Request(self, peer, message, channel, headers)
        self.seen.append(request)
        try:
            check_sent_upstream(message, MODERN if request.is_modern else peer.revision or LEGACY)
        except ValueError as fault:
            self._schema_faults.append(fault)
        if request.method == "notifications/cancelled":
            for earlier in self.seen:
                if earlier.peer is peer and earlier.message.get("id") == request.params["requestId"]:
                    earlier.cancelled.set()
        return request if "id" in message else None

    def answer(self, request):
        response = {"jsonrpc": "2.0", "id": request.message["id"]}
        try:
            result = self.handlers.get(request.method, _unknown)(request)
        except Fault as fault:
            return response | {"error": fault.error}
        if result is NO_ANSWER:
            return None
        if isinstance(result, str):
            result = {"content": [{"type": "text", "text": result}]}
        if request.is_modern and isinstance(result, dict):
            result = {"resultType": "complete"} | result
        return response | {"result": result}

    def _greeting(self):
        instructions = {"instructions": self.instructions} if self.instructions else {}
        return {"capabilities": self.capabilities} | instructions

    def _initialize(self, request):
        legacy = [revision for revision in self.revisions if revision != MODERN]
        asked = request.params["protocolVersion"]
        if not legacy:
            raise Fault(-32022, "Unsupported", {"supported": [MODERN], "requested": asked})
        request.peer.revision = asked if asked in legacy else legacy[0]
        request.peer.capabilities = request.params["capabilities"]
        info = {"serverInfo": {"name": "mock", "version": "1"}}
        return {"protocolVersion": request.peer.revision} | info | self._greeting()

    def _discover(self, request):
        if MODERN not in self.revisions:
            _unknown(request)
        return {"supportedVersions": [MODERN]} | self._greeting()

    def _listen(self, request):
        with self._listens_lock:  # Whatever is announced after the acknowledgement must reach this stream.
            request.notify(
                "notifications/subscriptions/acknowledged",
                notifications=request.params["notifications"],
                _meta={_META + "subscriptionId": request.message["id"]},
            )
            self.listens.append(request)
        request.cancelled.wait()
        return NO_ANSWER


def _unknown(request):
    raise Fault(-32601, "Method not found")
