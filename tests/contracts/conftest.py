import pytest

from tests.contracts.installation import FIRST_RELEASE, Installation, desk_server, unpack


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The first release's installation, not started. Its server has changed `edit` since."""
    home = tmp_path_factory.mktemp("home")
    with desk_server(edit_says="Edits any file.") as desk, pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        gateway = Installation(home, desk)
        gateway.desk, gateway.notes = desk, unpack(FIRST_RELEASE, home)
        yield gateway
