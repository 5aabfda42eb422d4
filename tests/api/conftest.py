import itertools
from contextlib import asynccontextmanager

import pytest

import tidegate
from tests.support.gateway import Gateway
from tests.support.sample_server import SampleServer

_KEYS = [f"host-key-0123456789-{number}" for number in range(40)]


@pytest.fixture(scope="module")
def sample_server():
    with SampleServer() as server:
        yield server


@pytest.fixture(scope="module")
def running(sample_server, tmp_path_factory):
    auth = {"keys": [{"key": key, "user": f"user{at}"} for at, key in enumerate(_KEYS)]}
    servers, guard = {"desk": sample_server.entry}, {"hosts": ["*"]}
    with Gateway(tmp_path_factory.mktemp("host"), servers, auth=auth, guard=guard) as gateway:
        gateway.unused_keys = itertools.cycle(_KEYS)
        yield gateway


@pytest.fixture(params=["in process", "at a URL"])
def opened(request, running, tmp_path):
    """Opens a host that has read nothing yet. Its `data` is its gateway's folder."""

    @asynccontextmanager
    async def open_host(**handlers):
        given = tidegate.Handlers(**handlers)
        if request.param == "in process":
            opening = tidegate.open_config(running.config, data=tmp_path, handlers=given)
        else:
            opening = tidegate.connect(running.url(), key=next(running.unused_keys), handlers=given)
        async with opening as host:
            yield host

    open_host.data = tmp_path if request.param == "in process" else running.data
    return open_host
