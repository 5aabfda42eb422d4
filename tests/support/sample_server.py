"""A legacy server for hosts to use: it reads, sends, waits and asks."""

import json
import threading

from tests.support.mock import NO_ANSWER, MockServer

FORM = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "title": "Name"},
        "age": {"type": "integer", "minimum": 18},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]},
        "extras": {"type": "array", "items": {"type": "string", "enum": ["milk", "ice"]}},
        "news": {"type": "boolean", "default": False},
    },
    "required": ["name"],
}
QUESTIONS = {
    "form": ("elicitation/create", {"message": "Who?\x1b[2J", "requestedSchema": FORM}),
    "link": (
        "elicitation/create",
        {"mode": "url", "message": "Pay", "url": "https://pay.example/x", "elicitationId": "1"},
    ),
    "sample": (
        "sampling/createMessage",
        {
            "messages": [{"role": "user", "content": {"type": "text", "text": "A rhyme?"}}],
            "maxTokens": 9,
        },
    ),
    "roots": ("roots/list", {}),
}
LABELS = {
    "inbox": {"effect": "read", "reads": ["untrusted"]},
    "send": {"effect": "send", "reads": [], "destinations": ["to"]},
}


class SampleServer(MockServer):
    def __init__(self, transport="http"):
        super().__init__(transport)
        self.entry |= {"reads": [], "tools": LABELS}
        self.tool("echo", description="Repeats its arguments.")(lambda r: json.dumps(r.arguments))
        self.tool("inbox")(lambda request: "A stranger's words.")
        self.tool("send")(lambda request: "Sent.")
        three = threading.Barrier(3)

        @self.tool()
        def meet(request):
            """Ends only once three of its calls are running."""
            three.wait(20)
            return "Met."

        @self.tool()
        def hang(request):
            request.progress(1, total=2, message="Half way")
            request.cancelled.wait()
            return NO_ANSWER

        @self.tool()
        def ask(request):
            method, params = QUESTIONS[request.arguments["for"]]
            response = request.ask(method, **params)
            return json.dumps(response.get("result") or response["error"])

    def calls_of(self, name):
        return [request for request in self.received() if request.params["name"] == name]
