"""That each promise has its test, and the one fault that no input should be able to cause."""

import re
from types import SimpleNamespace

import pytest

from tests.support.paths import ROOT
from tidegate.pipeline import call_guards


def test_each_promise_of_the_threat_model_names_a_test():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "threat-model.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named and named <= set(re.findall(r"def (test_\w+)", sources))


@pytest.mark.anyio
async def test_a_guard_that_crashes_denies(monkeypatch):
    monkeypatch.setattr(call_guards, "ON_CALL", [lambda case: None, lambda case: 1 / 0])
    assert (await call_guards.run_call_guards(SimpleNamespace())).reason == "guard_failed"
