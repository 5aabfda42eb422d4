"""One gateway for the tests that do not disturb it."""

import pytest

from tests.endpoint.echo_server import new_echo_server
from tests.support.gateway import Gateway
from tests.support.wire import LEGACY, MODERN, WireClient


@pytest.fixture(scope="session")
def echo_server():
    with new_echo_server() as server:
        yield server


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, echo_server):
    with Gateway(
        tmp_path_factory.mktemp("endpoint"),
        {"shop": echo_server.entry},
        public_url="https://gw.example",
        allowed_hosts=["inner.example"],
        allowed_origins=["https://app.example"],
        limits={"max_message": "1MB", "max_output": "2MB"},
    ) as started:
        yield started


@pytest.fixture
def modern(gateway):
    with WireClient(gateway, MODERN) as client:
        yield client


@pytest.fixture
def legacy(gateway):
    with WireClient(gateway, LEGACY) as client:
        yield client
