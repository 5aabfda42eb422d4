"""A user's machine: a scratch home, an empty environment and a network that has only loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from tests.support import peers, prefork
from tests.support.gateway import eventually

_SEND_A_SOCKET = "import socket as s; new = s.socket(); s.send_fds(s.socket(fileno=0), [b'.'], [new.fileno()])"


class Machine:
    """Runs programs in one network namespace. Leaving the block ends any gateway that they started."""

    def __init__(self, home):
        self.home = home
        home.mkdir(parents=True, exist_ok=True)
        self.env = {"HOME": str(home), "PATH": f"{Path(peers.NODE).parent}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.env["NODE_COMPILE_CACHE"] = str(home / ".cache/node")
        hold = ["unshare", "-rn", "sh", "-c", "ip link set lo up && echo up && exec cat"]
        self._holder = subprocess.Popen(hold, stdin=PIPE, stdout=PIPE, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
        assert self._holder.stdout.readline() == b"up\n", "no network namespace could be made"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        running = list(self.home.glob(".local/share/tidegate/*/running/*"))
        for link in running:
            with suppress(ProcessLookupError):
                os.kill(int(link.name), signal.SIGTERM)
        self._holder.communicate()
        eventually(lambda: not any(link.is_symlink() for link in running), within=60)

    def start(self, command, env=None, **options):
        enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--net", "--preserve-credentials"]
        options = {"cwd": self.home, "stdin": DEVNULL} | options
        env = self.env | {"PWD": str(options["cwd"])} | (env or {})
        return subprocess.Popen([*enter, *map(str, command)], env=env, **options)

    def run(self, *command, **options):
        """Return what a command prints. It must succeed."""
        process = self.start(command, stdout=PIPE, stderr=PIPE, text=True, **options)
        output, errors = process.communicate()
        assert process.returncode == 0, output + errors
        return output

    def tidegate(self, *arguments, **options):
        return self.run(prefork.tidegate(), *arguments, **options)

    def listen(self):
        """Return a socket of this process that listens on the machine's loopback."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.run(sys.executable, "-ISc", _SEND_A_SOCKET, stdin=theirs)
            listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        return listener
