from contextlib import ExitStack

import pytest

from tests.support.gateway import Gateway
from tests.support.model import Model
from tests.support.sample_server import SampleServer
from tests.support.screen import Screen

PROVIDER_KEY = "sk-test-only-0123456789"


class ChatScreen(Screen):
    def say(self, line):
        return self.answer("^> ", line)

    def leave(self):
        self.sees("^> ")
        self.press("\x04")
        assert self.process.wait(30) == 0
        assert "Traceback" not in self.text
        assert "\x1b" not in self.text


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
            screen = ChatScreen(["chat", *arguments], env | variables)
            stack.callback(screen.close)
            return screen

        yield start
