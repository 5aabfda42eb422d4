"""A real PostgreSQL, started when a test process first needs one.

database = fresh_database()
Gateway(folder, servers, database=database.url)     # It gets `SECRET` too.
"""

import asyncio
import atexit
import functools
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import asyncpg

from tidegate.config.database import PostgresConfig

SECRET = "the-secret-that-the-replicas-share-0123456789"
PASSWORD = "the-password-of-the-database"
IS_EVERYWHERE = os.environ.get("TIDEGATE_TEST_DATABASE") == "postgres"
"""Whether every test's gateway is to use PostgreSQL."""

_numbers = itertools.count()


class Server:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="tidegate-postgres-"))
        self._as = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (password := self._folder / "password").write_text(PASSWORD)
        password.chmod(0o644)
        # A locale that sorts text otherwise than by its bytes, as most servers' does.
        locale = ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        login = ["-U", "tidegate", "-A", "md5", "--pwfile=password"]
        subprocess.run([_program("initdb"), "-N", "-D", "data", *locale, *login], check=True, **self._as)
        atexit.register(self._remove)
        self.start()

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen([_program("postgres"), *options], stderr=log, **self._as)
        asyncio_run(self._until_up())

    def stop(self, *, crashes=False):
        self._process.send_signal(signal.SIGQUIT if crashes else signal.SIGINT)
        self._process.wait(60)

    async def _until_up(self):
        while True:
            assert self._process.poll() is None, (self._folder / "log").read_text()
            try:
                return await Database(self, "postgres").fetch("SELECT 1")
            except (OSError, asyncpg.CannotConnectNowError):
                await asyncio.sleep(0.05)

    def _remove(self):
        self.stop(crashes=True)
        shutil.rmtree(self._folder)


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = self.url_at(server.port)
        self.address = PostgresConfig(self.url.replace(f":{PASSWORD}", ""), PASSWORD)

    def url_at(self, port):
        return f"postgresql://tidegate:{PASSWORD}@127.0.0.1:{port}/{self.name}"

    def sql(self, *statements):
        """The rows of the last."""
        return asyncio_run(self.fetch(*statements))

    async def fetch(self, *statements):
        connection = await asyncpg.connect(self.url)
        try:
            return [list(map(tuple, await connection.fetch(one))) for one in statements][-1]
        finally:
            await connection.close()


@functools.cache
def server():
    return Server()


def fresh_database():
    name = f"test_{next(_numbers)}"
    Database(server(), "postgres").sql(f"CREATE DATABASE {name}")
    return Database(server(), name)


def asyncio_run(work):
    """From a test that has an event loop or not."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def _program(name):
    of_debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not (found := shutil.which(name) or next(reversed(of_debian), None)):
        raise FileNotFoundError("PostgreSQL is missing. scripts/test installs it.")
    return found


@cache
def in_place_of(data):
    """Gateways that would share a data folder's database share this one."""
    return fresh_database()
