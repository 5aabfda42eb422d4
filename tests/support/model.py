"""A model's API that follows a script, and refuses a history that the real ones would."""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.background import serve_in_background

_ids = itertools.count(1)


def tool_call(name, arguments=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    function = {"name": name, "arguments": text}
    return {"id": f"call_{next(_ids)}", "type": "function", "function": function}


def calling(*calls, text=None):
    return {"role": "assistant", "content": text, "tool_calls": [tool_call(*one) for one in calls]}


def saying(text):
    return {"role": "assistant", "content": text}


def failing(status, message="No.", headers=None, **error):
    return lambda http: http.send_json(status, {"error": {"message": message} | error}, headers)


def streaming(*chunks):
    return lambda http: http.send_events(chunks)


def chunk(delta, finish_reason=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def chunks_of(message):
    """In pieces of seven characters, with the count of tokens last."""

    def pieces(text):
        return re.findall(".{1,7}", text or "", re.DOTALL)

    deltas = [{"role": "assistant"}, *({"content": one} for one in pieces(message["content"]))]
    for index, call in enumerate(message.get("tool_calls", ())):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": one}} for one in pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
    last = chunk({}, "tool_calls" if "tool_calls" in message else "stop")
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}
    return [*map(chunk, deltas), last, usage, "[DONE]"]


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.script, self.requests, self.keys, self.faults = [], [], set(), []
        self._stop = serve_in_background(self)

    def __exit__(self, *exception):
        self._stop()
        assert not self.faults

    def will(self, *replies):
        """Each is a message, or a function that answers the HTTP request."""
        self.script += replies

    @property
    def history(self):
        return self.requests[-1]["messages"]

    @property
    def results(self):
        """What the model was last told by tools."""
        told = itertools.takewhile(lambda one: one["role"] == "tool", reversed(self.history))
        return [message["content"] for message in told][::-1]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, request = (
            self.server,
            json.loads(self.rfile.read(int(self.headers["content-length"]))),
        )
        model.requests.append(request)
        model.keys.add(self.headers["authorization"])
        try:
            _check_history(request["messages"])
            reply = model.script.pop(0)
        except (AssertionError, ValueError, IndexError) as fault:
            model.faults.append(repr(fault))
            reply = failing(400, repr(fault))
        if callable(reply):
            reply(self)
        elif request.get("stream"):
            self.send_events(chunks_of(reply))
        elif self.path.endswith("/messages"):
            self.send_json(200, {"type": "message"} | reply)
        else:
            self.send_json(200, {"choices": [{"index": 0, "message": reply}]})

    def send_json(self, status, value, headers=None):
        self._begin(status, {"content-type": "application/json"} | (headers or {}))
        self.wfile.write(json.dumps(value).encode())

    def send_events(self, events):
        self._begin(200, {"content-type": "text/event-stream"})
        for event in events:
            if isinstance(event, threading.Event):
                event.wait(30)
            else:
                text = event if isinstance(event, str) else json.dumps(event)
                self.wfile.write(f"data: {text}\n\n".encode())

    def _begin(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def _check_history(messages):
    unanswered, seen = [], set()
    for before, message in itertools.pairwise([{"role": None}, *messages]):
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
            continue
        assert not unanswered, "a call has no result"
        assert message["role"] != before["role"], "the roles do not take turns"
        assert message["content"] or message.get("tool_calls"), "a message is empty"
        for call in message.get("tool_calls") or ():
            assert call["id"] and call["id"] not in seen, "an id is missing or used twice"
            assert re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.ASCII)
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            seen.add(call["id"])
            unanswered.append(call["id"])
    assert not unanswered, "a call has no result"
