"""A gateway in front of labelled mock servers, with a principal for each test that wants one."""

import itertools
import json

from tests.support.wire import MODERN, verdict_of

TRUSTED = ["@example.com", "docs.example.com", "code.example.com/acme", "General", "acme/docs"]
AWS_KEY = "AKIA" + "Q7XK2MWP4ZTR6NBH"

LABELS = {
    "clock": {"effect": "read", "reads": []},
    "inbox": {"effect": "read", "reads": ["untrusted"]},
    "files": {"effect": "read", "reads": ["private"]},
    "vault": {"effect": "read", "reads": ["secret"]},
    "fetch": {"effect": "fetch", "reads": [], "destinations": ["url"]},
    "send": {"effect": "send", "reads": [], "destinations": ["to", "message.recipients.address"]},
    "comment": {"effect": "send", "reads": [], "destinations": ["owner+repo"]},
    "pay": {"effect": "pay", "reads": [], "destinations": "payee"},
    "share": {"effect": "grant", "reads": [], "destinations": ["with"]},
    "note": {"effect": "add", "reads": [], "destinations": ["guests"]},
    "edit": {"effect": "change", "reads": []},
    "move": {"effect": "change", "reads": []},
    "purge": {"effect": "change", "reads": [], "approve": "always"},
}


class GuardedGateway:
    """Each tool of `desk` answers with its argument `say`. `mystery` and `wipe` have no labels."""

    def __init__(self, harness, users=200):
        self.harness = harness
        self.server = harness.add("desk", revisions=[MODERN], reads=None, tools=dict(LABELS))
        for name in (*LABELS, "mystery"):
            self.server.tool(name, inputSchema={"type": "object", "properties": {"repo": {}}})(say)
        self.server.tool("wipe", annotations={"destructiveHint": True})(say)
        self._keys = [
            {"key": key_of(f"u{number}", app), "user": f"u{number}", "client": f"{app}-{number}"}
            for number in range(users)
            for app in ("editor", "chat")
        ]
        self._numbers = itertools.count()

    def start(self, auth=None, guard=None, **settings):
        guard = {"trusted": TRUSTED} | (guard or {})
        self.harness.start(auth={"keys": self._keys} | (auth or {}), guard=guard, **settings)
        self.gateway = self.harness.gateway
        return self

    def agent(self, *reads, user=None, app="editor", revision=MODERN, **options):
        """A new user's, unless one is named, that has called these tools."""
        user = user or f"u{next(self._numbers)}"
        client = self.harness.new_client(revision, user=key_of(user, app), **options)
        client.user = user
        for tool in reads:
            assert not client.call(f"desk__{tool}").get("isError")
        return client

    def reason(self, agent, tool, arguments=None):
        """Why the call was stopped, or None. Either way, the server's own count must agree."""
        before = len(self.server.received())
        result = agent.call(f"desk__{tool}", arguments)
        assert len(self.server.received()) - before == (not result.get("isError"))
        return verdict_of(result)["reason"] if result.get("isError") else None

    def hold(self, agent, tool, arguments=None):
        verdict = verdict_of(agent.call(f"desk__{tool}", arguments))
        assert verdict["decision"] == "hold"
        return verdict["approval"]

    def run(self, *arguments):
        done = self.gateway.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout


def say(request):
    return request.arguments.get("say", "done")


def key_of(user, app):
    return f"the-{app}-key-of-{user}-0123456789"
