"""One gateway in front of many mock servers, so that each test can have a server to spoil."""

import json
import sys
from contextlib import ExitStack

import psutil

from tests.support.gateway import Gateway, eventually
from tests.support.mock import NO_ANSWER, MockServer
from tests.support.wire import LEGACY, MODERN, WireClient, text_of, verdict_of

LINKS = {
    "stdio-legacy": ("stdio", [LEGACY]),
    "stdio-modern": ("stdio", [MODERN]),
    "http-legacy": ("http", [LEGACY]),
    "http-modern": ("http", [MODERN]),
    "sse": ("sse", ["2024-11-05"]),
}
"""Every way in which a server can be reached."""


class Harness(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.mocks = {}
        self.entries = {}
        self._clients = {}

    def __getitem__(self, name):
        return self.mocks[name]

    def mock(self, name, transport="http", revisions=(LEGACY,), port=0):
        """Its tool `who` names the process or session, and `act` does what the test likes."""
        mock = self.mocks[name] = self.enter_context(MockServer(transport, revisions, port))
        mock.tool("who")(lambda request: request.peer.id)
        mock.tool("act")(lambda request: mock.act(request))
        return mock

    def add(self, name, transport="http", revisions=(LEGACY,), *, shell=None, **options):
        """With `shell`, a script starts the server, which is its `"$@"`.

        The server has `reads: []`. With `reads=None`, its entry has no `reads`.
        """
        mock = self.mock(name, transport, revisions)
        entry = mock.entry
        if shell:
            script = ["-c", shell, "sh", entry["command"], *entry["args"]]
            entry = entry | {"command": "sh", "args": script}
        self.entries[name] = entry = entry | options
        if entry["reads"] is None:
            del entry["reads"]
        return mock

    def add_script(self, name, source, **options):
        script = self.folder / f"{name}.py"
        script.write_text(source)
        entry = {"command": sys.executable, "args": ["-IS", str(script)], "reads": []}
        self.entries[name] = entry | options

    def restart(self, name, revisions=None):
        """A server that remembers nothing, on the port of one that was stopped."""
        old = self[name]
        return self.mock(name, old.transport, revisions or old.revisions, old.port)

    def start(self, *, ready=True, **settings):
        self.gateway = Gateway(self.folder / "gateway", self.entries, **settings)
        self.callback(self.gateway.stop)
        self.gateway.start(ready=ready)
        return self

    def client(self, revision=MODERN, user="alice"):
        if (revision, user) not in self._clients:
            client = WireClient(self.gateway, revision, user=user)
            self._clients[revision, user] = self.enter_context(client)
        return self._clients[revision, user]

    def new_client(self, revision=MODERN, capabilities=None, **options):
        client = WireClient(self.gateway, revision, capabilities=capabilities, **options)
        return self.enter_context(client)

    def who(self, name, user="alice", revision=MODERN):
        result = self.client(revision, user).call(f"{name}__who")
        assert not result.get("isError"), result
        return text_of(result)

    def act(self, name, handler, **params):
        self[name].act = handler
        return self.client().call(f"{name}__act", **params)

    def acts(self, name):
        return [call for call in self[name].received() if call.params["name"] == "act"]

    def tools(self, name, user="alice"):
        pairs = (tool.partition("__") for tool in self.client(user=user).tools())
        return {tool for server, _, tool in pairs if server == name}

    def state(self, name):
        return self.client().http.get("/readyz").json()["servers"][name]["state"]

    def await_state(self, name, state):
        eventually(lambda: self.state(name) == state)

    def await_answer(self, name):
        eventually(lambda: not self.client().call(f"{name}__who").get("isError"))

    def refusal(self, name):
        """What a caller is told of a server that is not there."""
        result = self.client().call(f"{name}__who")
        assert outcome(result) == ("server_unavailable", False)
        return text_of(result)


def outcome(result):
    """Why the gateway answered for a server, and whether the call may have run."""
    verdict = verdict_of(result)
    return verdict["reason"], verdict.get("mayHaveRun", False)


def answer_to(request, text):
    result = {"content": [{"type": "text", "text": text}]}
    return json.dumps({"jsonrpc": "2.0", "id": request.message["id"], "result": result}).encode()


def hang(request):
    request.cancelled.wait()
    return NO_ANSWER


def hang_up(request):
    """On stdio, this ends the process."""
    request.channel.close()
    return NO_ANSWER


def on_method(method, reply):
    """An `intercept` for the requests of one method."""
    return lambda http: http.message.get("method") == method and reply(http)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
