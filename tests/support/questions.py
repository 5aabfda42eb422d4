"""Questions that a server may ask, answers to them, and a mock that asks them in either era."""

import json

from tests.support.wire import MODERN

EVERYTHING = {"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}, "roots": {}}
FORMS = {"elicitation": {}}


def form(message="Name?", **fields):
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def link(**params):
    params = {"mode": "url", "message": "Sign in", "url": "https://example.com/in"} | params
    return {"method": "elicitation/create", "params": params}


def sampling(*content, **params):
    content = list(content) or {"type": "text", "text": "Hello?"}
    params = {"messages": [{"role": "user", "content": content}], "maxTokens": 9} | params
    return {"method": "sampling/createMessage", "params": params}


ROOTS = {"method": "roots/list", "params": {}}


def accept(**content):
    return {"action": "accept", "content": content}


def put(request, question):
    """A tool's whole handler: it asks, and gives the answer as its text."""
    if not request.is_modern:
        response = request.ask(question["method"], **question["params"])
        return json.dumps(response.get("result") or response["error"])
    if "inputResponses" in request.params:
        return json.dumps(request.params["inputResponses"]["it"])
    return {"resultType": "input_required", "inputRequests": {"it": question}}


def call_answering(client, name, answer, arguments=None, headers=None, **params):
    """The response to a call of a `WireClient` in either era. `answer` gets each question."""
    params |= {"name": name, "arguments": arguments or {}}
    if client.revision == MODERN:
        response = client.request("tools/call", headers, **params)
        while response.get("result", {}).get("resultType") == "input_required":
            asked = response["result"]
            answers = {key: answer(one) for key, one in asked.get("inputRequests", {}).items()}
            more = {"inputResponses": answers, "requestState": asked["requestState"]}
            response = client.request("tools/call", headers, **params, **more)
        return response
    return request_answering(client, client.message("tools/call", **params), answer)


def request_answering(client, message, answer):
    client.heard = []
    with client.stream(message) as messages:
        for heard in messages:
            if "method" not in heard:
                return heard
            if "id" in heard:
                respond(client, heard, answer(heard))
            else:
                client.heard.append(heard)
    raise AssertionError("no response came")


def respond(client, request, answer):
    """An answer with a `code` is an error."""
    response = {
        "jsonrpc": "2.0",
        "id": request["id"],
        "error" if "code" in answer else "result": answer,
    }
    assert client.post(response).status_code == 202
