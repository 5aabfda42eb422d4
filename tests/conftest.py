import gc
import itertools
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.clock import MovableClock
from tests.support.gateway import Gateway
from tests.support.harness import Harness
from tests.support.mock import MockServer
from tests.support.postgres import fresh_database
from tidegate.config.storage_location import StorageLocation

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
gc.set_threshold(20_000)  # As the gateway does. Importing the tests makes many objects, and hardly any garbage.


def pytest_collection_finish():
    gc.freeze()  # No later collection of garbage walks through all the modules and tests.


@pytest.fixture(scope="session", autouse=True)
def _keep_data_out_of_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _keep_off_the_desktop():
    """A window that inherits this has no desktop, so a held call opens no browser."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CI", "1")
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serve(tmp_path):
    """Starts a gateway on these servers and settings, for one test."""
    with ExitStack() as stack:
        folders = (tmp_path / f"gateway-{number}" for number in itertools.count())

        def start(servers, *, ready=True, **settings):
            gateway = Gateway(next(folders), servers, **settings)
            stack.callback(gateway.stop)
            return gateway.start(ready=ready)

        yield start


@pytest.fixture
async def clock():
    """The time of this process and of the test's event loop, for an async test to move."""
    with MovableClock().installed() as clock:
        yield clock


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """An empty database of each kind."""
    return StorageLocation(tmp_path, fresh_database().address if request.param == "postgres" else None)


@pytest.fixture
def mock():
    """Makes mock servers, for one test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(MockServer(*arguments, **options))


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with Harness(tmp_path_factory.mktemp("harness")) as harness:
        yield harness


@pytest.fixture
def own_harness(tmp_path):
    with Harness(tmp_path) as harness:
        yield harness
