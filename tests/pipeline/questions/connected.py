"""A gateway with connected apps, and a wire client on the stdio of an app's bridge that can have many calls running."""

import itertools
import json
import queue
import subprocess
import threading
from contextlib import ExitStack, contextmanager

from tests.support import prefork
from tests.support.gateway import Gateway
from tests.support.mock import MockServer
from tests.support.questions import put
from tests.support.wire import LEGACY, MODERN
from tidegate.admin.client_setup.records import SetupStore

FORMS_AND_LINKS = {"elicitation": {"form": {}, "url": {}}}
_numbers = itertools.count(1)


def fresh(**more):
    """The arguments of a call that has not been made before."""
    return {"note": f"note {next(_numbers)}"} | more


class Connected:
    """Each call of `desk__edit` or `desk__ask` is held. `desk__send` is held unless its recipient is trusted."""

    def __init__(self, folder, stack, apps, **settings):
        self.home, self.server = folder / "home", stack.enter_context(MockServer())
        self.home.mkdir()
        schema = {"type": "object", "properties": {"note": {"type": "string"}, "to": {"type": "string"}}}
        self.server.tool("edit", inputSchema=schema)(_report_and_finish)
        self.server.tool("send", inputSchema=schema)(lambda request: "sent")
        self.server.tool("look", inputSchema=schema)(lambda request: "seen")
        self.server.tool("ask")(lambda request: put(request, request.arguments["question"]))
        labels = {"look": {"effect": "read"}, "send": {"effect": "send", "destinations": ["to"]}}
        labels |= {"edit": {"effect": "change", "approve": "always"}, "ask": {"effect": "change", "approve": "always"}}
        env = {"HOME": str(self.home), "XDG_CONFIG_HOME": "", "CODEX_HOME": "", "CLAUDE_CONFIG_DIR": ""}
        env |= {"GEMINI_CLI_HOME": "", "XDG_DATA_HOME": str(self.home / "data")}
        servers = {"desk": self.server.entry | {"tools": labels}}
        self.gateway = stack.enter_context(Gateway(folder, servers, env=env, **settings))
        for app in apps:
            done = self.gateway.cli("connect", app, "--yes")
            assert done.returncode == 0, done.stdout + done.stderr

    def runs(self, arguments):
        return sum(request.arguments == arguments for request in self.server.received())

    def pending(self):
        return [
            held["id"]
            for held in json.loads(self.gateway.cli("approvals", "--json").stdout)
            if held["state"] == "pending"
        ]

    def decide(self, verb, *arguments):
        done = self.gateway.cli("approvals", verb, *arguments)
        assert done.returncode == 0, done.stderr

    def key_of(self, app):
        return SetupStore(self.gateway.data).load_key(app)


@contextmanager
def connected(folder, apps, **settings):
    with ExitStack() as stack:
        yield Connected(folder, stack, apps, **settings)


def _report_and_finish(request):
    if "progressToken" in request.meta:
        request.progress(0, total=2)
        request.progress(1, total=2)
    return "edited"


class AppWindow:
    def __init__(self, setup, app, revision=LEGACY, capabilities=FORMS_AND_LINKS, flags=(), **env):
        places = "--config", setup.gateway.config, "--data", setup.gateway.data
        env = {"HOME": str(setup.home), "PATH": "/nowhere"} | ({} if "DISPLAY" in env else {"CI": "1"}) | env
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [prefork.tidegate(), "stdio", *flags, "--client", app, *places]
        self.process = subprocess.Popen(command, env=env, **pipes)
        self.revision, self.capabilities = revision, capabilities
        self.heard = []
        """Every message that has come."""
        self._ids, self._incoming = itertools.count(1), queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        if revision != MODERN:
            info = {"name": "codex-mcp-client", "version": "1"}
            self.result(self.start("initialize", protocolVersion=revision, capabilities=capabilities, clientInfo=info))
            self.send(method="notifications/initialized")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.stdin.close()
        self.process.wait(30)

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self.process.stdin.flush()

    def start(self, method, **params):
        if self.revision == MODERN:
            envelope = {"protocolVersion": MODERN, "clientCapabilities": self.capabilities}
            envelope = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()}
            params["_meta"] = params.get("_meta", {}) | envelope
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    def start_call(self, name, arguments, **params):
        return self.start("tools/call", name=name, arguments=arguments, **params)

    def wait_for(self, is_wanted, since=0):
        while not (found := list(filter(is_wanted, self.heard[since:]))):
            self.heard.append(self._incoming.get(timeout=30))
        return found[0]

    def result(self, request_id):
        response = self.wait_for(lambda message: message.get("id") == request_id)
        assert "result" in response, response
        return response["result"]

    def call(self, name, arguments, answer=None):
        """Return a call's result. `answer` gets the params of each question. A reply with a `code` is an error."""
        since, request_id = len(self.heard), self.start_call(name, arguments)
        while self.revision != MODERN:
            message = self.wait_for(lambda one: one.get("id") == request_id or {"id", "method"} <= one.keys(), since)
            if "method" not in message:
                break
            since = self.heard.index(message) + 1
            if (reply := answer(message["params"])) is not None:
                self.send(id=message["id"], **{"error" if "code" in reply else "result": reply})
        while (result := self.result(request_id)).get("resultType") == "input_required":
            replies = {key: answer(question["params"]) for key, question in result["inputRequests"].items()}
            request_id = self.start_call(name, arguments, inputResponses=replies, requestState=result["requestState"])
        return result

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._incoming.put(json.loads(line))
