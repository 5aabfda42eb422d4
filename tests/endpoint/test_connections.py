"""The HTTP server itself, in this process and with small bounds: framing, greed and draining."""

import asyncio
import re
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tidegate.core.net import listener, server

pytestmark = pytest.mark.anyio

GET = b"GET /%b HTTP/1.1\r\n\r\n"


async def echo(request):
    if request.path == "/large":
        return await request.respond(200, bytes(20_000_000))
    if request.path == "/stream":
        await request.send_chunk(b"a")
        return await request.send_chunk(b"b", is_last=True)
    if request.path == "/split":
        request.response_headers.append((b"location", b"x\r\nset-cookie: y"))
    body = await request.body(1_000_000)
    await asyncio.sleep(float(request.query or 0))
    return await request.respond(200, f"<{request.path} {len(body)} {request.headers.get('x')}>".encode())


@asynccontextmanager
async def served(timeout=30):
    async with AsyncExitStack() as stack, asyncio.timeout(timeout):
        sock = stack.enter_context(listener.bind("127.0.0.1", 0))
        address = sock.getsockname()

        async def send(data):
            reader, writer = await asyncio.open_connection(*address)
            stack.callback(lambda: writer.transport.abort())  # A writer that is dropped closes.
            writer.write(data)
            return reader, writer

        async with listener.serve_sockets(echo, [sock], lambda: None) as send.traffic:
            send.address = address
            yield send


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def post(size, path=b"", more=b""):
    return b"POST /%b HTTP/1.1\r\ncontent-length: %d\r\n%b\r\n" % (path, size, more)


async def test_pipelined_requests_are_answered_in_order_and_a_trailer_is_no_header():
    chunked = b"POST /a?0.05 HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nx: 1\r\n\r\n"
    last = b"HEAD /c HTTP/1.1\r\nconnection: close\r\n\r\n"
    async with served() as send:
        reader, _ = await send(chunked + post(200_000, b"b", b"X: 1\r\nx: 2 \r\n") + bytes(200_000) + last)
        answers = (await reader.read()).split(b"HTTP/1.1 200 OK")[1:]
    assert [one.partition(b"\r\n\r\n")[2] for one in answers] == [
        b"</a 2 None>",
        b"</b 200000 1, 2>",
        b"",
    ]


async def test_a_stream_to_an_old_proxy_ends_with_its_connection():
    async with served() as send:
        reader, _ = await send(b"GET /stream HTTP/1.0\r\n\r\n")
        date = rb"date: \w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT"
        whole = rb"HTTP/1.1 200 OK\r\n%b\r\nconnection: close\r\n\r\nab" % date
        assert re.fullmatch(whole, await reader.read())


async def test_a_body_is_asked_for_only_if_it_is_wanted():
    async with served() as send:
        reader, writer = await send(post(2, more=b"expect: 100-continue\r\n"))
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"hi")
        assert await reader.readuntil(b"</ 2 None>")
        reader, _ = await send(post(2_000_000, more=b"expect: 100-continue\r\n"))
        assert (await reader.read()).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "request_",
    [
        post(2, more=b"transfer-encoding: chunked\r\n") + b"0\r\n\r\n",
        post(2, more=b"content-length: 3\r\n"),
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"CONNECT example.com:443 HTTP/1.1\r\n\r\n",
    ],
)
async def test_what_could_be_read_in_two_ways_is_refused(request_):
    async with served() as send:
        assert (await (await send(request_))[0].read()).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    "bad",
    [
        b"nonsense\r\n",
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
        b"GET / HTTP/1.1\r\nx: %b\r\n\r\n" % (b"y" * 150_000),
        b"GET / HTTP/1.1\r\n%b\r\n" % (b"x:\r\n" * 1000),
    ],
    ids=["no request", "a bad chunk", "a long head", "one header without end"],
)
@pytest.mark.parametrize("good", [0, 2])
async def test_a_bad_request_is_refused_after_those_before_it_are_answered(good, bad):
    async with served() as send:
        reader, writer = await send(GET % b"" * good + bad)
        statuses = re.findall(rb"HTTP/1.1 (\d+)", await reader.read())
        writer.close()
    assert statuses == [b"200"] * good + [b"400"]


@pytest.mark.parametrize(
    ("head", "status"),
    [(post(20_000_000, more=b"connection: close\r\n"), b"413"), (b"nonsense", b"400")],
    ids=["too large", "malformed"],
)
async def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(head, status):
    def exchange(address):
        with socket.create_connection(address) as plain:
            plain.sendall(head + bytes(20_000_000))
            return plain.recv(100)

    async with served() as send:
        assert status in await asyncio.to_thread(exchange, send.address)


async def test_a_client_that_has_only_stopped_sending_gets_its_answer():
    async with served() as send:
        reader, writer = await send(GET % b"?0.01")
        writer.write_eof()
        assert b"200 OK" in await reader.read()


async def test_a_long_pipeline_is_parsed_only_as_it_is_answered():
    async with served() as send:
        reader, _ = await send(GET % b"" * 1500 + b"GET / HTTP/1.0\r\n\r\n")
        await reader.readline()
        assert all(len(one._cycles) < 500 for one in send.traffic.connections)
        assert (await reader.read()).count(b"200 OK") == 1500


async def test_no_header_can_split_a_response():
    async with served() as send:
        answer = await (await send(GET % b"split"))[0].read()
    assert answer.startswith(b"HTTP/1.1 500") and b"set-cookie" not in answer


async def test_too_many_connections_are_told_when_to_come_back(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    async with served() as send:
        first, writer = await send(b"")
        refusal = await (await send(GET % b""))[0].read()
        assert refusal.startswith(b"HTTP/1.1 503") and b"retry-after: 1" in refusal
        writer.write(GET % b"")
        assert b"200 OK" in await first.readline()


async def test_large_bodies_are_bounded_together_and_small_ones_go_on(monkeypatch):
    monkeypatch.setattr(server, "MAX_LARGE_BODY_BYTES", 300_000)
    async with served() as send:
        _, first = await send(post(300_000) + bytes(250_000))
        await until(lambda: send.traffic.large_body_bytes == 250_000)
        for size, status in ((100_000, b"503"), (10, b"200")):
            assert status in await (await send(post(size) + bytes(size)))[0].readline()
        first.transport.abort()
        await until(lambda: send.traffic.large_body_bytes == 0)


async def test_clients_that_do_not_read_are_shed_and_then_given_up(monkeypatch, clock):
    monkeypatch.setattr(server, "MAX_WRITE_BUFFER_BYTES", 25_000_000)
    async with served(timeout=1100) as send:
        for number in range(1, 7):
            await send(GET % b"large" * 100)
            await until(lambda number=number: send.traffic.total_requests >= 2 * number)
        unread = [one.transport.get_write_buffer_size() for one in send.traffic.connections]
        assert 0 < sum(unread) <= 50_000_000
        await clock.advance_until(until(lambda: not send.traffic.connections), within=1000)


async def test_a_drain_answers_what_was_running_waiting_or_just_being_sent():
    async def send_late(writer):
        await asyncio.sleep(0)
        writer.write(GET % b"late")

    async with AsyncExitStack() as stack:
        async with served() as send:
            (running, _), (idle, writer) = await send(GET % b"running?0.2"), await send(b"")
            await until(lambda: len(send.traffic.connections) == 2)
            unaccepted = stack.enter_context(socket.create_connection(send.address))
            unaccepted.sendall(GET % b"waiting")
            reads = asyncio.gather(running.read(), idle.read(), send_late(writer))
        answers = [*(await reads)[:2], unaccepted.recv(1000)]
    assert all(b"200 OK" in one and b"connection: close" in one for one in answers)
