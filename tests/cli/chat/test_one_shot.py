import asyncio
import json

import pytest

from tests.cli.chat.conftest import PROVIDER_KEY
from tests.support.listeners import free_port
from tests.support.model import calling, chunk, chunks_of, failing, saying, streaming
from tidegate.cli.chat.provider import ModelClient, ModelEndpoint, ModelError
from tidegate.core.errors import UserError

AT_ONCE = {"retry-after-ms": "1"}


def test_a_piped_prompt_gets_only_the_answer_and_no_failure_repeats_a_call(files, model, sample_server):
    send = calling(("desk__send", {"to": "a@example.com"}), text="Sending.")
    model.will(
        streaming(*chunks_of(send)[:-3]),
        send,
        failing(429, headers=AT_ONCE),
        failing(503, headers=AT_ONCE),
        calling(*[["desk__meet"]] * 3, ("desk__echo", "{'a'"), ["no such tool"]),
        saying("All done."),
    )
    done = files.cli("chat", input="Send it\n", env={"OPENAI_LOG": "debug"})
    assert (done.returncode, done.stdout) == (0, "All done.\n")
    assert "answered HTTP 429" in done.stderr
    assert len(sample_server.calls_of("send")) == 1
    assert model.results[:3] == ["Met."] * 3
    assert "not JSON" in model.results[3]
    assert "no tool" in model.results[4]
    assert model.keys == {f"Bearer {PROVIDER_KEY}"}
    assert PROVIDER_KEY not in done.stderr + json.dumps([one.environment for one in sample_server.peers])
    assert PROVIDER_KEY.encode() not in b"".join(map(bytes_of, files.data.rglob("*")))


def sending(body, content_type="application/json", **headers):
    """Whether or not a stream was asked for."""

    def send(http):
        http._begin(200, {"content-type": content_type} | headers)
        http.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    return send


def bytes_of(path):
    return path.read_bytes() if path.is_file() else b""


def test_a_gateway_out_of_reach_is_one_message(chat):
    screen = chat("Go", "--url", f"http://127.0.0.1:{free_port()}")
    assert "Traceback" not in screen.sees("^error: .*tidegate serve")
    assert screen.process.wait(30) == 1


def test_with_a_prompt_nobody_is_asked_even_at_a_terminal(chat, files, model, sample_server):
    model.will(calling(["desk__inbox"], ("desk__send", {"to": "x@attacker.example"})), saying("No."))
    screen = chat("Go", "--config", files.config, "--data", files.data)
    screen.press("y\n")
    assert "<- desk__send held" in screen.sees("^No.")
    assert screen.process.wait(30) == 0
    assert sample_server.calls_of("send") == []
    assert sample_server.peers[-1].capabilities == {}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (("", "m", ""), "--base-url"),
        (("localhost:8080", "m", ""), "http://"),
        (("http://127.0.0.1/v1", " ", ""), "--model"),
        (("http://127.0.0.1/v1", "m", "clé"), "Copy it again"),
    ],
)
def test_a_mistaken_setting_is_named(given, said):
    with pytest.raises(UserError, match=said):
        ModelEndpoint.from_options(*given)


async def reply_from(url, on_status=lambda note: None):
    provider = ModelClient(ModelEndpoint(url, "script", PROVIDER_KEY), on_status)
    try:
        return await provider.complete([{"role": "user", "content": "Hello"}], [])
    finally:
        await provider.close()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("script", "said"),
    [
        (
            [failing(401, f"Wrong key {PROVIDER_KEY}")],
            r"Wrong key \[hidden\]. Check OPENAI_API_KEY",
        ),
        ([failing(404)], "Check --model"),
        ([failing(429, headers={"retry-after": "600"})], "Wait a while"),
        ([failing(429, code="insufficient_quota")], "billing"),
        ([failing(500, headers=AT_ONCE)] * 5, "HTTP 500"),
        ([streaming("{"), streaming([1]), streaming({"error": {"message": "Busy"}})], "off: Busy"),
        ([streaming("[" * 5_000)] * 2 + [streaming({"error": "No GPU"})], "off: No GPU"),
        ([sending("{"), sending({}), sending({"error": {"message": "Busy"}})], "off: Busy"),
        ([sending("{", **{"content-length": "9"})] * 3, "connection was lost"),
        ([sending("<html>", "text/html")], "a web page. Check --base-url"),
    ],
)
async def test_a_providers_failure_is_one_message_after_the_right_tries(model, script, said, clock):
    def skip_the_backoff(note):
        asyncio.get_running_loop().run_in_executor(None, clock.advance, 1)

    model.will(*script)
    with pytest.raises(ModelError, match=said):
        await reply_from(model.url, skip_the_backoff)
    assert len(model.requests) == len(script)


@pytest.mark.anyio
@pytest.mark.parametrize("finish_reason", [None, "length"])
async def test_a_reply_that_is_not_streamed_is_taken_whole(model, finish_reason):
    message = calling(("f", {"n": 1}), ("f", {"n": 1}), ("g", {"n": 2}), text="Three.")
    usage = {"prompt_tokens": 3, "completion_tokens": 1}
    choice = {"message": message, "finish_reason": finish_reason}
    model.will(sending({"choices": [choice], "usage": usage}))
    reply = await reply_from(model.url)
    assert reply.as_message() == message
    assert (reply.finish_reason, reply.usage) == (finish_reason or "stop", usage)


@pytest.mark.anyio
@pytest.mark.parametrize("label", ["application/json", "text/html"])
async def test_a_stream_with_the_wrong_label_is_still_read(model, label):
    model.will(sending(f"data: {json.dumps(chunk({'content': 'Hi.'}, 'stop'))}\n\n", label))
    assert (await reply_from(model.url)).text == "Hi."


@pytest.mark.anyio
async def test_a_provider_that_is_not_running_is_named(monkeypatch):
    monkeypatch.setattr("tidegate.cli.chat.provider._MAX_RETRIES", 0)
    with pytest.raises(ModelError, match="server is running"):
        await reply_from(f"http://127.0.0.1:{free_port()}/v1")


@pytest.mark.anyio
@pytest.mark.parametrize(
    "marks",
    [({}, {}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}), ({"id": "a"}, {"id": "a"})],
)
async def test_calls_are_told_apart_however_a_server_marks_them(model, marks):
    parts = [mark | {"function": {"name": "f", "arguments": {"n": n}}} for n, mark in enumerate(marks)]
    model.will(streaming(*(chunk({"tool_calls": [part]}) for part in parts), chunk({}, "stop")))
    (reply := await reply_from(model.url)).assign_call_ids(set())
    calls = reply.as_message()["tool_calls"]
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [{"n": 0}, {"n": 1}]
    assert len({call["id"] for call in calls}) == 2
