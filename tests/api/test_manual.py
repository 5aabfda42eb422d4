"""The examples of docs/python.md. A comment after `print` says what it prints."""

import json
import os
import re
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.asgi import hosted
from tests.support.gateway import AUTH, KEYS, eventually
from tests.support.model import Model, calling, saying
from tests.support.paths import ROOT

MANUAL = (ROOT / "docs" / "python.md").read_text()
(CONFIG,) = re.findall("```yaml\n(.*?)```", MANUAL, re.DOTALL)
FIRST, ERRORS, CONVERSATION, OPENAI, ANTHROPIC, FORM, MOUNT, CONNECT = re.findall(
    "```python\n(.*?)```", MANUAL, re.DOTALL
)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TIDEGATE_KEY", KEYS["alice"])
    Path("tidegate.yaml").write_text(f"{CONFIG}auth: {json.dumps(AUTH)}")
    with Model() as model:
        for provider, url in [("OPENAI", model.url), ("ANTHROPIC", model.url.removesuffix("/v1"))]:
            monkeypatch.setenv(f"{provider}_BASE_URL", url)
            monkeypatch.setenv(f"{provider}_API_KEY", "test-only")
        yield model


def run(example):
    exec(example, names := {})
    return names


def promised(example):
    return "".join(f"{line}\n" for line in re.findall(r"print\(.*\)  # (.*)", example))


@pytest.mark.parametrize(
    "example", [FIRST, ERRORS, CONVERSATION, FORM], ids=["first", "errors", "conversation", "form"]
)
def test_an_example_prints_what_it_says(example, capsys):
    run(example)
    assert capsys.readouterr().out == promised(example)


def test_the_loop_for_openai_gives_the_model_its_result(model, capsys):
    model.will(calling(("orders__order_status", {"order_id": 1001})), saying("It is pending."))
    run(OPENAI)
    assert json.loads(model.results[0])["status"] == "pending"
    assert capsys.readouterr().out == "It is pending.\n"


def test_the_loop_for_anthropic_searches_and_then_calls(model, capsys):
    def using(name, **given):
        use = {"type": "tool_use", "id": name, "name": name, "input": given}
        return {"role": "assistant", "content": [use]}

    model.will(
        using("search_tools", query="order status"),
        using("call_tools", calls=[{"name": "orders__order_status", "arguments": {"order_id": 1001}}]),
        saying([{"type": "text", "text": "It is pending."}]),
    )
    run(ANTHROPIC)
    found, called = (message["content"][0] for message in model.history[2::2])
    assert "orders__order_status" in found["content"][0]["text"]
    assert called["tool_use_id"] == "call_tools"
    assert "Desk lamp" in called["content"][1]["text"]
    assert capsys.readouterr().out == "It is pending.\n"


def test_the_mounted_gateway_serves_the_example_that_connects(capsys):
    with hosted(run(MOUNT)["app"]) as origin:
        eventually(lambda: httpx2.get(f"{origin}/tools/readyz").is_success, within=60)
        run(CONNECT.replace("http://127.0.0.1:8000", origin))
    assert capsys.readouterr().out == promised(CONNECT)
