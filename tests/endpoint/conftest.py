"""One gateway for the tests that do not disturb it."""

import pytest

from tests.endpoint.shop import open_shop
from tests.support.gateway import Gateway
from tests.support.wire import LEGACY, MODERN, WireClient


@pytest.fixture(scope="session")
def shop():
    with open_shop() as server:
        yield server


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, shop):
    with Gateway(
        tmp_path_factory.mktemp("endpoint"),
        {"shop": shop.entry},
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
