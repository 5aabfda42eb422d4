import pytest

from tests.upstream.rig import Rig


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def own_rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig
