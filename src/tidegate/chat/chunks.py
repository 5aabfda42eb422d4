"""A model's answer as the chunks of a stream, even from a server that sends it whole."""

import json
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import openai

from tidegate.wire.codec import Object

_MAX_BODY_BYTES = 32_000_000


class BrokenReplyError(Exception):
    """The reply is of no use, and may be asked for again."""


async def iter_chunks(stream: openai.AsyncStream[Any]) -> AsyncIterator[Any]:
    """An answer of another shape raises ValueError or the like."""
    response = stream.response
    if "/json" in response.headers.get("content-type", "").lower():
        if (body := await _read_body(response)).lstrip().startswith(b"{"):
            yield _as_chunk(json.loads(body))
            return
        # It is a stream with the wrong label, which the SDK is still to read.
        stream.response = httpx2.Response(200, content=body, request=response.request)
    async for chunk in stream:
        yield chunk


async def _read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    try:
        async for part in response.aiter_bytes():
            body += part
            if len(body) > _MAX_BODY_BYTES:
                raise BrokenReplyError("it does not end")
    except httpx2.RequestError:
        raise BrokenReplyError("the connection was lost") from None
    return bytes(body)


def _as_chunk(completion: Object) -> Object:
    if error := completion.get("error"):
        raise BrokenReplyError(error.get("message") or error if type(error) is dict else error)
    choice = completion["choices"][0]
    message = choice["message"]
    calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
    delta, finish_reason = message | {"tool_calls": calls}, choice.get("finish_reason") or "stop"
    return completion | {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
