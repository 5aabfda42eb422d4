"""A server with no dependencies that tries what it is asked to, and says how it went."""

import ctypes
import json
import os
import socket
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000


def connect(address):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    with socket.socket(family) as sock:
        sock.connect(address if isinstance(address, str) else tuple(address))


def send_from_a_pair(address):
    return socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"hello", address)


def unshare():
    if (child := os.fork()) == 0:
        os._exit(ctypes.CDLL(None).unshare(CLONE_NEWUSER) != 0)
    if os.waitpid(child, 0)[1]:
        raise PermissionError


ACTIONS = {
    "read": lambda path: Path(path).read_text(),
    "write": lambda path: Path(path).write_text("written"),
    "list": lambda path: sorted(entry.name for entry in Path(path).iterdir()),
    "rename": os.rename,
    "remove": os.unlink,
    "variable": os.getenv,
    "arguments": lambda: sys.argv[1:],
    "connect": connect,
    "send_from_a_pair": send_from_a_pair,
    "unshare": unshare,
}


def answer(method, params):
    if method == "initialize":
        about = {"name": "prober", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ACTIONS]}
    try:
        outcome = ACTIONS[params["name"]](*json.loads(bytes.fromhex(params["arguments"]["with"])))
    except OSError as error:
        outcome = {"failed": error.errno}
    return {"content": [{"type": "text", "text": json.dumps(outcome)}]}


def main():
    for request in map(json.loads, sys.stdin):
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            reply = {"result": answer(request["method"], request.get("params"))}
        else:
            reply = {"error": {"code": -32601, "message": "No such method"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)


if __name__ == "__main__":
    main()
