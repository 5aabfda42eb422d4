"""Has `server.py` run a program in its place. Each copy is given ADDRESS, a socket, and ARGUMENTS for `python`."""

# ruff: noqa: F821, PTH109
# `signal`, `socket` and `pathlib` would double the time that this takes.
import _signal
import _socket
import marshal
import os
import sys

server = _socket.socket(_socket.AF_UNIX)
server.connect(ADDRESS)
stdio = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))
server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, stdio)])
setting = marshal.dumps(
    (sys.argv[0], ARGUMENTS + sys.argv[1:], dict(os.environ), os.getcwd(), os.umask(0), os.getpid())
)
server.sendall(len(setting).to_bytes(4) + setting)
for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):
    _signal.signal(number, lambda number, _: server.send(bytes([number])))

status = 1
while said := server.recv(1):  # It ends once the program has.
    status = said[0]
os._exit(status)
