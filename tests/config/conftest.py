from textwrap import dedent

import pytest

from tidegate.config import ConfigError, load_config


@pytest.fixture
def load(tmp_path):
    """Saves text under a name and loads it, with only HOME and the given variables set."""

    def load(text, name="tidegate.yaml", **environ):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return load_config(path, {"HOME": str(tmp_path / "home"), **environ})

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The error's message, from its line number on."""

    def refusal(text, name="tidegate.yaml", **environ):
        with pytest.raises(ConfigError) as caught:
            load(text, name, **environ)
        assert str(caught.value).startswith(f"{tmp_path / name}:")
        return str(caught.value).removeprefix(f"{tmp_path / name}:")

    return refusal
