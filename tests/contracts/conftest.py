import pytest

from tests.contracts.installation import FIRST_RELEASE, Installation, sample_mock, unpack


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The first release's installation, not started. Its server has changed `edit` since."""
    home = tmp_path_factory.mktemp("home")
    with sample_mock(edit_says="Edits any file.") as sample_server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        gateway = Installation(home, sample_server)
        gateway.server, gateway.notes = sample_server, unpack(FIRST_RELEASE, home)
        yield gateway
