import json

import pytest

from tests.endpoint.echo_server import new_echo_server


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No command finds the config, data or key of whoever runs the tests."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("TIDEGATE_CONFIG", "TIDEGATE_DATA", "TIDEGATE_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def echo_server():
    with new_echo_server() as server:
        yield server


@pytest.fixture
def configure(tmp_path):
    """Writes the tidegate.yaml that commands find by themselves."""

    def write(**servers):
        (tmp_path / "tidegate.yaml").write_text(json.dumps({"servers": servers}))

    return write
