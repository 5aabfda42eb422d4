import pytest

from tests.conformance.suite import Suite


@pytest.fixture(scope="module")
def suite():
    with Suite() as suite:
        yield suite
