import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.endpoint.echo_server import Wait, raw_connection, raw_post
from tests.support.gateway import eventually
from tests.support.wire import text_of
from tidegate.core.net import listener
from tidegate.endpoint.http import reply


def test_a_silent_call_gets_a_comment_and_then_its_answer(modern, echo_server):
    wait = Wait(echo_server, with_progress=False)
    with modern.stream(wait.message(modern)):
        assert modern.response.headers["x-accel-buffering"] == "no"
        lines = modern.response.iter_lines()
        assert next(lines).startswith(":")
        wait.let_go()
        assert "let go" in "".join(lines)


def test_a_sessions_stream_opens_with_a_comment(legacy):
    with legacy.stream():
        assert legacy.response.headers["content-type"] == "text/event-stream"
        assert next(legacy.response.iter_lines()).startswith(":")


def test_progress_comes_before_the_answer_which_ends_the_stream(legacy, echo_server):
    wait = Wait(echo_server)
    with legacy.stream(wait.message(legacy)) as messages:
        assert next(messages)["method"] == "notifications/progress"
        wait.let_go()
        assert [text_of(message["result"]) for message in messages] == ["let go"]


@pytest.mark.parametrize("is_streaming", [True, False])
def test_hanging_up_cancels_a_stateless_call(gateway, modern, echo_server, is_streaming):
    wait = Wait(echo_server, with_progress=is_streaming)
    with raw_connection(gateway) as connection:
        connection.sendall(b"".join(raw_post(modern, wait.message(modern))))
        eventually(wait.arrivals)
    assert wait.is_cancelled()


def test_hanging_up_does_not_cancel_a_call_in_a_session(legacy, echo_server):
    wait = Wait(echo_server)
    with legacy.stream(wait.message(legacy)) as messages:
        next(messages)
    assert not wait.is_cancelled(within=0.3)
    wait.let_go()
    assert text_of(legacy.call("shop__echo")) == "{}"


# The real periods are too long to sit through, so the rest run in this process on a clock that they move.


@asynccontextmanager
async def connected_to(answer):
    with listener.bind("127.0.0.1", 0) as sock:
        async with listener.serve_sockets(answer, [sock], lambda: None):
            reader, writer = await asyncio.open_connection(*sock.getsockname())
            try:
                yield reader, writer
            finally:
                writer.close()


@pytest.mark.anyio
async def test_comments_keep_coming_and_a_stream_outlasts_the_limit_on_silence(clock):
    async def stay_silent(request):
        stream, hung_up = (
            reply.McpReply(request, reply.ReplyTimer(), may_stream=True),
            asyncio.Event(),
        )
        stream.on_disconnect = hung_up.set
        await hung_up.wait()
        stream.close()

    async with connected_to(stay_silent) as (reader, writer):
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        comments = [await clock.advance_until(reader.readuntil(b"\n\n"), within=20) for _ in range(8)]
    assert all(comment.endswith(b": keep-alive\n\n") for comment in comments)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "pieces",
    [
        [],
        [b"POST / HT"],
        [b"GET / HTTP/1.1\r\n\r\n", b"\r\n"],
        [b"POST / HTTP/1.1\r\ncontent-length: 2\r\n\r\n", b"{}"],
    ],
    ids=["nothing", "half a head", "a stray line", "a body after its refusal"],
)
async def test_a_connection_that_falls_silent_is_closed(clock, pieces):
    async with connected_to(lambda request: request.respond(401)) as (reader, writer):
        for piece in pieces:
            writer.write(piece)
            await clock.advance_async(1)
        await clock.advance_until(reader.read(), within=100)
        assert reader.at_eof()
