"""The "client" that the suite starts. It hands its task to the test, and ends as that says."""

import json
import os
import socket
import sys

_, port, url = sys.argv
with socket.create_connection(("127.0.0.1", int(port))) as test:
    task = {"url": url, "context": json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))}
    test.sendall(json.dumps(task).encode() + b"\n")
    sys.exit(test.recv(1) != b"0")
