import itertools
import json
import os
from contextlib import ExitStack

import pytest

from tests.support.forked import Forked


class Inspection:
    """A `tidegate inspect`, which may still be running."""

    def __init__(self, stem, arguments, env):
        self._files = [stem.with_suffix(suffix) for suffix in (".out", ".err")]
        for file in self._files:
            file.touch()
        self.process = Forked(["inspect", *arguments], dict(os.environ) | env, *self._files)

    @property
    def out(self):
        return self._files[0].read_text()

    @property
    def err(self):
        return self._files[1].read_text()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        return {(one["subject"], one["code"]) for one in self.json["findings"]}

    def finish(self):
        self.status = self.process.wait(60)
        assert "Traceback" not in self.err
        return self


@pytest.fixture
def begin(tmp_path):
    """Starts the command on a mock, a URL or a command line."""
    stems = (tmp_path / f"inspect-{number}" for number in itertools.count())
    with ExitStack() as stack:

        def start(server, *options, env=None):
            if entry := getattr(server, "entry", None):
                server = entry.get("url") or [entry["command"], *entry["args"]]
            address = [server] if isinstance(server, str) else ["--", *server]
            inspection = Inspection(next(stems), [*options, *address], env or {})
            stack.callback(inspection.process.kill)
            return inspection

        yield start


@pytest.fixture
def inspect(begin):
    return lambda *arguments, **options: begin(*arguments, **options).finish()
