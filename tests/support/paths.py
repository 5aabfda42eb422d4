"""Where the tests find the checkout, and the outside data that is kept beside it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


def shared_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"the outside data ../shared/data/{name} is not beside this checkout")
    return DATA / name
