import pytest

from tidegate.store.backends import open_database


@pytest.fixture
async def database(place):
    async with open_database(place) as database:
        yield database


@pytest.fixture
async def elsewhere(database, place):
    """The same database through connections of its own, as another process has it."""
    async with open_database(place) as other:
        yield other
