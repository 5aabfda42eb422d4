"""A real `tidegate serve` process."""

import json
import os
import re
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx2
import psutil

from tests.support import postgres, prefork
from tests.support.clock import MovableClock
from tests.support.forked import Forked

TIDEGATE = str(Path(sys.executable).with_name("tidegate"))

PLAIN_HTTP = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
"""Options for an httpx2 client. It trusts no certificate, as loading the system's takes longer than most tests do."""

KEYS = {
    "alice": "alice-key-0123456789",
    "alice-other-app": "alice-other-key-0123456789",
    "bob": "bob-key-0123456789",
}
AUTH = {"keys": [{"key": key, "user": name.split("-")[0]} for name, key in KEYS.items()]}


def eventually(condition, within=15):
    """The first true value of `condition()`. The limit is for a hang, and measures nothing."""
    deadline = time.monotonic() + within
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def run_tidegate(*arguments, env=None, cwd=None, clock=None, **options):
    """Run a command to its end. It is forked: through a launcher, if it needs other options of `subprocess.run`."""
    if options:
        return launch_tidegate(*arguments, program=prefork.tidegate(), env=env, cwd=cwd, **options)
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        process = Forked(arguments, os.environ | (env or {}), stdout.name, stderr.name, clock=clock, cwd=cwd)
        try:
            status = process.wait(60)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


def launch_tidegate(*arguments, program=TIDEGATE, env=None, **options):
    """Run the installed program to its end. Its imports take ten times as long as a forked command does."""
    options = {"capture_output": True, "text": True, "timeout": 60} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([program, *map(str, arguments)], env=os.environ | (env or {}), **options)


def command(argv, **options):
    """The config entry of a stdio server."""
    return {"command": str(argv[0]), "args": [str(word) for word in argv[1:]]} | options


class Gateway:
    """Has the three `KEYS`, unless the settings say otherwise.

    With `clock=True`, a test can `advance` its time. It then runs on asyncio's own loop, and not on uvloop.
    """

    def __init__(self, folder, servers, *, flags=(), env=None, clock=False, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.config = folder / "tidegate.yaml"
        self.data = folder / "data"
        self.clock = MovableClock() if clock else None
        self.port = 0
        self.process = None
        self._log = folder / "stderr.log"
        self._flags = flags
        self._database = {}
        if postgres.IS_EVERYWHERE and "database" not in settings:
            data = flags[flags.index("--data") + 1] if "--data" in flags else self.data
            self._database = {"database": postgres.in_place_of(data).url}
        is_shared = (self._database | settings).get("database")
        self._env = ({"TIDEGATE_SECRET": postgres.SECRET} if is_shared else {}) | (env or {})
        self.configure(servers, **settings)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def configure(self, servers, **settings):
        self.servers, self.settings = servers, settings
        written = {"servers": servers, "auth": AUTH} | self._database | settings
        self.config.write_text(json.dumps(written, indent=1))

    def reload(self, servers=None, **settings):
        self.configure(servers or self.servers, **self.settings | settings)
        done = self.cli("reload")
        assert done.returncode == 0, done.stderr

    def advance(self, seconds):
        """Move the gateway's time forward, and return once its due timers have fired."""
        self.clock.advance(seconds)

    def audit(self, *filters):
        lines = self.cli("audit", "export", *filters).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def stored(self):
        """All that is in the data folder, and the log."""
        texts = []
        for file in [self._log, *filter(Path.is_file, self.data.iterdir())]:
            with suppress(FileNotFoundError):  # The draft of a checkpoint comes and goes.
                texts.append(file.read_text("latin-1"))
        return "".join(texts)

    def url(self, path="/mcp"):
        return f"http://127.0.0.1:{self.port}{path}"

    def start(self, *, ready=True):
        """Start, or start again on the same port."""
        arguments = ["serve", self.config, "--data", self.data, "--port", self.port, *self._flags]
        self._log.write_text("")
        self.process = Forked(arguments, os.environ | self._env, os.devnull, self._log, clock=self.clock)
        try:
            self.port = int(self.await_log(r"listening on http://\S+:(\d+)/mcp", within=60)[1])
            if ready:
                self.await_log("Ready: ", within=90)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        if self.process is None:
            return
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        assert "Traceback" not in self.log, self.log

    def await_log(self, pattern, within=15):
        def found():
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return eventually(found, within)

    def cli(self, *arguments, env=None, **options):
        """Run another command on the same config and data."""
        where = {"TIDEGATE_CONFIG": str(self.config), "TIDEGATE_DATA": str(self.data)}
        return run_tidegate(*arguments, env=self._env | where | (env or {}), clock=self.clock, **options)

    def spawn(self, *arguments):
        """Like `cli`, for a command that goes on running."""
        command = [prefork.tidegate(), *arguments, "--config", self.config, "--data", self.data]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | self._env, **pipes)

    def http(self, user="alice"):
        headers = {"authorization": f"Bearer {KEYS.get(user, user)}"} if user else {}
        return httpx2.Client(base_url=self.url(""), headers=headers, timeout=30, **PLAIN_HTTP)

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)
