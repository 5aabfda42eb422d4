import os
import re
import select
from contextlib import ExitStack, suppress

import pytest

from tests.support.forked import Forked
from tests.support.gateway import Gateway
from tests.support.model import Model
from tests.support.sample_server import SampleServer

PROVIDER_KEY = "sk-test-only-0123456789"


class Screen:
    """`tidegate chat` in a pseudo-terminal."""

    def __init__(self, arguments, env):
        self._master, self._slave = os.openpty()
        name = os.ttyname(self._slave)
        self.process = Forked(["chat", *arguments], os.environ | env, name, name, name)
        self._shown, self._read_to = b"", 0

    @property
    def text(self):
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def sees(self, pattern):
        """Waits for it, and gives all that is new up to its end."""
        while not (found := re.search(pattern, self.text[self._read_to :], re.MULTILINE)):
            assert select.select([self._master], [], [], 30)[0], f"No {pattern} in:\n{self.text}"
            self._shown += os.read(self._master, 65536)
        self._read_to += found.end()
        return found.string[: found.end()]

    def press(self, keys):
        os.write(self._master, keys.encode())

    def answer(self, question, line):
        shown = self.sees(question)
        self.press(f"{line}\n")
        return shown

    def say(self, line):
        return self.answer("^> ", line)

    def leave(self):
        self.sees("^> ")
        self.press("\x04")
        assert self.process.wait(30) == 0
        assert "Traceback" not in self.text
        assert "\x1b" not in self.text

    def close(self):
        with suppress(ValueError):
            self.process.kill()
        os.close(self._master)
        os.close(self._slave)


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def env(model):
    return {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "script", "OPENAI_API_KEY": PROVIDER_KEY}


@pytest.fixture
def sample_server():
    with SampleServer("stdio") as server:
        yield server


@pytest.fixture
def files(sample_server, env, tmp_path):
    """A config and a data folder, for commands to run on."""
    return Gateway(tmp_path, {"desk": sample_server.entry}, env=env)


@pytest.fixture
def chat(env):
    with ExitStack() as stack:

        def start(*arguments, **variables):
            screen = Screen(arguments, env | variables)
            stack.callback(screen.close)
            return screen

        yield start
