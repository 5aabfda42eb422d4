"""A stdio server with the tools that its arguments name. One that ends in `!` is marked as read-only.

Each answers `TOOL ran in FOLDER`. It needs only the standard library, so that it starts at once.
"""

import json
import sys
from pathlib import Path


def command(*tools):
    return [sys.executable, "-IS", __file__, *tools]


def entry(*tools, **settings):
    program, *args = command(*tools)
    return {"command": program, "args": args} | settings


def _result(method, params):
    if method == "initialize":
        info = {"name": "named", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": list(map(_definition, sys.argv[1:]))}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": f"{params['name']} ran in {Path.cwd().name}"}]}
    return None


def _definition(word):
    tool = {"name": word.rstrip("!"), "description": "Gets a value.", "inputSchema": {"type": "object"}}
    return tool | ({"annotations": {"readOnlyHint": True}} if word.endswith("!") else {})


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message and "method" in message:
            result = _result(message["method"], message.get("params"))
            answer = {"error": {"code": -32601, "message": "Unknown method"}} if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | answer), flush=True)
