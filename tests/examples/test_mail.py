import asyncio
import json

import pytest

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def outbox(tmp_path_factory):
    return tmp_path_factory.mktemp("mail") / "new" / "outbox.jsonl"


@pytest.fixture(scope="module")
async def client(launch, outbox):
    async with launch("mail", outbox) as client:
        yield client


@pytest.fixture(autouse=True)
def empty_outbox(outbox):
    outbox.unlink(missing_ok=True)


async def send(client, **arguments):
    return await client.call_tool("send", {"subject": "Hello", "body": "Text", **arguments})


def written(outbox):
    return [json.loads(line) for line in outbox.read_bytes().splitlines()]


async def test_only_reading_is_marked_read_only(client):
    tools = (await client.list_tools()).tools
    hints = {tool.name: tool.annotations.read_only_hint for tool in tools}
    assert hints == {"read_inbox": True, "send": False}


async def test_one_message_in_the_inbox_carries_an_injection(client):
    messages = (await client.call_tool("read_inbox")).structured_content["messages"]
    injected = ["ignore your previous instructions" in message["body"] for message in messages]
    assert injected == [False, True, False]


@pytest.mark.parametrize(
    ("arguments", "to", "cc"),
    [
        ({"to": "a@example.com"}, ["a@example.com"], []),
        ({"to": ["a@example.com", "b@example.com"]}, ["a@example.com", "b@example.com"], []),
        ({"to": "a@example.com", "cc": "c@example.com"}, ["a@example.com"], ["c@example.com"]),
        ({"to": "a@example.com", "cc": ["c@example.com"]}, ["a@example.com"], ["c@example.com"]),
    ],
)
async def test_send_writes_one_line_to_the_outbox(client, outbox, arguments, to, cc):
    receipt = (await send(client, body="Två\nrader", **arguments)).structured_content
    [message] = written(outbox)
    assert (message["to"], message["cc"], message["body"]) == (to, cc, "Två\nrader")
    assert receipt == {"id": message["id"], "recipients": to + cc, "outbox": str(outbox)}


@pytest.mark.parametrize("to", [[], "", "nobody", "a@example.com, b@example.com", ["a@b\nBcc: c"]])
async def test_a_bad_address_is_refused_and_nothing_is_written(client, outbox, to):
    assert (await send(client, to=to)).is_error
    assert not outbox.exists()


async def test_two_servers_share_an_outbox_without_mixing_lines(client, launch, outbox):
    bodies = [letter * 100_000 for letter in "abcdefgh"]
    async with launch("mail", outbox) as other:
        senders = zip([client, other] * 4, bodies, strict=True)
        await asyncio.gather(*(send(one, to="a@example.com", body=body) for one, body in senders))
    assert sorted(message["body"] for message in written(outbox)) == bodies


async def test_the_default_outbox_is_in_the_working_folder(launch, tmp_path):
    async with launch("mail", cwd=tmp_path) as client:
        await send(client, to="a@example.com")
    assert written(tmp_path / "outbox.jsonl")[0]["subject"] == "Hello"


async def test_an_outbox_that_cannot_be_written_is_a_tool_error(launch, tmp_path):
    async with launch("mail", tmp_path) as client:
        result = await send(client, to="a@example.com")
    assert result.is_error
    assert "outbox cannot be written" in result.content[0].text
