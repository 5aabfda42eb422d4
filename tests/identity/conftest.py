import pytest

from tidegate.store.database import open_database


@pytest.fixture
async def database(tmp_path):
    async with open_database(tmp_path) as database:
        yield database


@pytest.fixture
async def elsewhere(database, tmp_path):
    """The same file through connections of its own, as another process has it."""
    async with open_database(tmp_path) as other:
        yield other
