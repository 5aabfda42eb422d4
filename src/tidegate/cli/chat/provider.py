"""The client of the model's OpenAI-compatible API.

A request is safe to retry, since no tool runs before the reply is complete.
"""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import openai

from tidegate.api.values import to_model_json
from tidegate.cli.chat.reply import BrokenReplyError, ModelReply, iter_chunks
from tidegate.core.errors import UserError
from tidegate.core.hosts import is_http_url
from tidegate.core.text import printable, redact, shorten
from tidegate.core.wire.codec import Object

_OPENAI_BASE_URL = "https://api.openai.com/v1"
_MAX_RETRIES = 4
_MAX_STREAM_ATTEMPTS = 3
_RETRY_BACKOFF = 0.5
_MAX_REPLY_SIZE = 4_000_000
_REMEDIES = {
    400: "If the conversation or the list of tools is too long, use /clear or --search.",
    401: "Check OPENAI_API_KEY.",
    403: "Check that OPENAI_API_KEY may use this model.",
    404: "Check --model, and --base-url, which usually ends in /v1.",
    413: "Use /clear, or --search.",
    429: "Wait a while, then try again.",
}
_HTML_RESPONSE_HINT = "answered with a web page. Check --base-url, which usually ends in /v1."
_NO_QUOTA_CODE = "insufficient_quota"
_NO_QUOTA_REMEDY = "Waiting will not help: check the account's plan and billing."


class ModelError(UserError):
    """The model's API failed, or refused the request."""

    is_bad_request = False
    """Whether the API rejected the request's content, so that sending it again would fail too."""


@dataclass(frozen=True)
class ModelEndpoint:
    """The API's URL and key, and the model to use."""

    base_url: str
    model: str
    key: str = field(repr=False)

    @classmethod
    def from_options(cls, base_url: str, model: str, key: str) -> "ModelEndpoint":
        """Validate the command's options. A key without a URL means OpenAI's own API."""
        base_url, key = base_url.strip(), key.strip()
        if not (base_url or key):
            raise UserError(
                "Name the model's API with --base-url, like http://127.0.0.1:8080/v1, "
                "or set OPENAI_API_KEY for OpenAI's."
            )
        if not model.strip():
            raise UserError("Name the model with --model, or in OPENAI_MODEL.")
        if not re.fullmatch("[!-~]*", key):
            raise UserError("OPENAI_API_KEY has characters that no key has. Copy it again.")
        if base_url and not (is_http_url(base_url) and base_url.isprintable()):
            raise UserError("--base-url must be http or https, like http://127.0.0.1:8080/v1.")
        return cls(base_url or _OPENAI_BASE_URL, model.strip(), key)

    @property
    def host(self) -> str:
        """The host and port for messages, without any credentials that the URL has."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]


@dataclass
class TokenUsage:
    """The running totals of the tokens that the API has reported."""

    sent: int = 0
    received: int = 0

    def add(self, usage: Any) -> None:
        counts = [usage.get(f"{kind}_tokens") for kind in ("prompt", "completion")]
        if all(type(count) is int for count in counts):
            self.sent, self.received = self.sent + counts[0], self.received + counts[1]


class ModelClient:
    """Requests chat completions, and reports each retry to `on_status`."""

    def __init__(self, endpoint: ModelEndpoint, on_status: Callable[[str], None]) -> None:
        self.endpoint = endpoint
        self.usage = TokenUsage()
        self._on_status = on_status
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.base_url,
            api_key=endpoint.key or "none",  # The SDK requires a key even if the server needs none.
            max_retries=_MAX_RETRIES,
            on_retry=self._on_retry,
            http_client=openai.DefaultAsyncHttpxClient(event_hooks={"response": [_disable_retry_on_no_quota]}),
        )

    async def close(self) -> None:
        await self._client.close()

    async def complete(
        self,
        messages: list[Object],
        tools: list[Object],
        on_text: Callable[[str], None] = lambda text: None,
        max_tokens: int | None = None,
    ) -> ModelReply:
        """Return the model's reply, and stream its text to `on_text`. Raises `ModelError` if that fails.

        The SDK retries a request that fails. A reply that breaks off midway is retried here.
        """
        request = {"model": self.endpoint.model, "messages": to_model_json(messages), "stream": True}
        request["stream_options"] = {"include_usage": True}
        request |= {"tools": tools} if tools else {}
        if max_tokens:
            # OpenAI's newer models reject `max_tokens`, which is the name that other providers know.
            is_openai = self.endpoint.host.endswith((".openai.com", ".openai.azure.com"))
            request["max_completion_tokens" if is_openai else "max_tokens"] = max_tokens
        attempts = 0
        while True:
            try:
                return await self._stream(request, on_text)
            except BrokenReplyError as broken:
                problem = f"The reply broke off: {self._sanitize(broken)}."
                if (attempts := attempts + 1) == _MAX_STREAM_ATTEMPTS:
                    raise ModelError(f"{problem} None of its calls was made.") from None
                self._on_status(f"{problem} Asking again.")
                await asyncio.sleep(_RETRY_BACKOFF * attempts)
            except openai.APIStatusError as error:
                raise self._status_error(error) from None
            except openai.APIError as error:
                problem = f"No answer from {self.endpoint.host}: {self._sanitize(error.message)}."
                raise ModelError(f"{problem} Check --base-url, and that the model's server is running.") from None

    async def _stream(self, request: Object, on_text: Callable[[str], None]) -> ModelReply:
        reply = ModelReply()
        # Read plain JSON, since compatible servers deviate from the SDK's types.
        stream = await self._client.post(
            "/chat/completions", body=request, cast_to=object, stream=True, stream_cls=openai.AsyncStream[Any]
        )
        try:
            async with stream:
                async for chunk in iter_chunks(stream):
                    on_text(reply.add_chunk(chunk))
                    if reply.size > _MAX_REPLY_SIZE:
                        raise ModelError("The reply does not end, so it was dropped.")
        except openai.APIError as error:
            if not reply.finish_reason:  # After the finish reason, only the token count can be lost.
                raise BrokenReplyError(error.body if type(error.body) is str else error.message) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise BrokenReplyError("it is not in the form of a chat completion") from None
        if type(reply.usage) is dict:
            self.usage.add(reply.usage)
        if reply.finish_reason in (None, "error"):
            if not reply.size and "text/html" in stream.response.headers.get("content-type", ""):
                raise ModelError(f"{self.endpoint.host} {_HTML_RESPONSE_HINT}")
            raise BrokenReplyError("its stream ended before it did")
        return reply

    def _status_error(self, error: openai.APIStatusError) -> ModelError:
        status, body = error.status_code, error.body
        detail = self._sanitize(body.get("message") or body if isinstance(body, dict) else body or "")
        remedy = _REMEDIES.get(status, "Try again later." if status >= 500 else "")
        if _NO_QUOTA_CODE in (error.code, error.type):
            remedy = _NO_QUOTA_REMEDY
        answer = f"{self.endpoint.host} answered HTTP {status}{': ' * bool(detail)}{detail}."
        model_error = ModelError(f"{answer} {remedy}".strip())
        model_error.is_bad_request = status in (400, 413, 422)
        return model_error

    def _on_retry(self, event: openai.RetryEvent) -> None:
        what = f"answered HTTP {event.status_code}" if event.status_code else "did not answer"
        self._on_status(f"{self.endpoint.host} {what}. Trying again in {event.planned_delay:.1f} s.")

    def _sanitize(self, message: object) -> str:
        """Make a provider's message safe to print. Some providers echo the key that they refuse, so it is redacted."""
        text = redact(str(message), [self.endpoint.key])
        return printable(shorten(" ".join(text.split()), 500)).rstrip(".")


async def _disable_retry_on_no_quota(response: Any) -> None:
    """Stop the SDK from retrying when the quota is spent. It mistakes that for a rate limit, since both are 429."""
    if response.status_code == 429 and _NO_QUOTA_CODE.encode() in await response.aread():
        response.headers["x-should-retry"] = "false"
