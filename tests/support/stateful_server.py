"""A stdio server that remembers a selection, and says where it runs. It needs only the standard library.

Its argument is a folder. It appends its pid to `starts` there, and reads `changes.json`, which may give `delay`,
`description`, `extra` (the name of one more tool), `extra_after` (how long after a list it adds that) and `resources`.
A description may hold `{cwd}` or `{VARIABLE}`.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
with (folder / "starts").open("a") as starts:
    print(os.getpid(), file=starts)
changes = json.loads(path.read_text()) if (path := folder / "changes.json").exists() else {}
time.sleep(changes.get("delay", 0))
if changes.get("dies"):
    sys.exit(f"My variables are {dict(os.environ)}")
database = "prod"


def send(message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0"} | message) + "\n")
    sys.stdout.flush()


def add_extra():
    changes.pop("extra_after", None)
    send({"method": "notifications/tools/list_changed"})


def tool(name, description, *, reads):
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "seconds": {"type": "number"}}}
    hints = {"readOnlyHint": reads, "openWorldHint": False}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def tools():
    description = changes.get("description", "Gets the process's details.").format(cwd=Path.cwd(), **os.environ)
    has_extra = "extra" in changes and "extra_after" not in changes
    extra = [tool(changes["extra"], "Gets nothing.", reads=True)] if has_extra else []
    acts = [tool("use", "Selects a database.", reads=False), tool("truncate", "Empties a table.", reads=False)]
    return [tool("get_details", description, reads=True), *acts, *extra]


def call(name, arguments):
    global database
    database = arguments["name"] if name == "use" else database
    time.sleep(arguments.get("seconds", 0))
    details = {"database": database, "pid": os.getpid(), "cwd": str(Path.cwd()), "args": sys.argv[2:]}
    os.umask(details.setdefault("umask", os.umask(0)))
    return {"content": [{"type": "text", "text": json.dumps(details | {"env": dict(os.environ)})}]}


def answer(method, params):
    match method:
        case "initialize":
            greeting = {"serverInfo": {"name": "stateful", "version": "1"}, "instructions": "Select first."}
            return greeting | {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "resources": {}}}
        case "tools/list":
            if "extra_after" in changes:
                threading.Timer(changes["extra_after"], add_extra).start()
            return {"tools": tools()}
        case "resources/list":
            names = [entry.name for entry in Path.cwd().iterdir()] if changes.get("resources") else []
            return {"resources": [{"uri": f"note:{name}", "name": name} for name in names]}
        case "tools/call":
            return call(params["name"], params.get("arguments") or {})
    return {} if method == "ping" else None


for message in map(json.loads, sys.stdin):
    if "id" in message and "method" in message:
        result = answer(message["method"], message.get("params") or {})
        body = {"error": {"code": -32601, "message": "Unknown method"}} if result is None else {"result": result}
        send({"id": message["id"]} | body)
