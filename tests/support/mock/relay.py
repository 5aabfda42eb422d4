"""The process behind a stdio mock. It says who it is, then joins its pipes to the test's socket."""

import json
import os
import socket
import sys
import threading

test = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
test.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
test.sendall(json.dumps({"pid": os.getpid(), "environment": dict(os.environ)}).encode() + b"\n")


def pass_up():
    while chunk := os.read(0, 1 << 16):
        test.sendall(chunk)
    os._exit(0)


threading.Thread(target=pass_up, daemon=True).start()
while chunk := test.recv(1 << 16):
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
os._exit(1)
