"""Bringing a server's result to the one shape that the gateway knows, changing nothing else."""

from collections.abc import Iterator
from typing import Any

from tidegate.wire.codec import Object
from tidegate.wire.revisions import GATEWAY_META, SERVER_INFO

_LIST_IN = {"tools/call": "content", "prompts/get": "messages", "resources/read": "contents"}
_REQUIRED_TEXT = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
}
_NEVER_NULL = frozenset(
    {"_meta", "annotations", "isError", "description", "title", "mimeType", "size", "icons"}
    | {"text", "blob", "audience", "priority", "lastModified", "total", "hasMore", "message"}
    | {"resultType", "ttlMs", "cacheScope", "nextCursor", "requestState", "inputRequests"}
)


class MalformedResult(ValueError):
    pass


def normalise(method: str, result: Any) -> Object:
    """Check a result in place, and drop the nulls that stand for unset protocol fields."""
    tidied = without_nulls(result, "the result")
    if "_meta" in tidied:
        _strip_claims(tidied)
    if tidied.setdefault("resultType", "complete") != "complete":
        return tidied
    if method in _LIST_IN:
        key = _LIST_IN[method]
        if tidied.get(key) is None:
            tidied[key] = []
        elif type(tidied[key]) is not list:
            raise MalformedResult(f"its {key} is not a list")
        if method == "resources/read":
            for contents in tidied[key]:
                _check_contents(contents)
        for block in content_blocks(method, tidied):
            _check_block(block)
    elif method == "completion/complete":
        completion = without_nulls(tidied.get("completion"), "its completion")
        if type(completion.get("values")) is not list:
            raise MalformedResult("its completion has no values")
    return tidied


def content_blocks(method: str, result: Object) -> Iterator[Any]:
    if method == "tools/call":
        yield from result["content"]
    elif method == "prompts/get":
        for message in result["messages"]:
            yield message.get("content") if type(message) is dict else None


def without_nulls(value: Any, what: str) -> Object:
    if type(value) is not dict:
        raise MalformedResult(f"{what} is not an object")
    if None in value.values():
        for key in _NEVER_NULL.intersection(value):
            if value[key] is None:
                del value[key]
    return value


def _strip_claims(result: Object) -> None:
    """A server does not get to say who answered, or what the gateway decided."""
    meta = result["_meta"]
    if type(meta) is not dict:
        raise MalformedResult("its _meta is not an object")
    claims = [key for key in meta if key == SERVER_INFO or key.startswith(GATEWAY_META)]
    for key in claims:
        del meta[key]
    if claims and not meta:
        del result["_meta"]


def _check_block(value: Any) -> None:
    block = without_nulls(value, "a piece of its content")
    kind = block.get("type")
    if type(kind) is not str:
        raise MalformedResult("a piece of its content has no type")
    for key in _REQUIRED_TEXT.get(kind, ()):
        if type(block.get(key)) is not str:
            raise MalformedResult(f"its {kind} content has no {key}")
    if kind == "resource":
        _check_contents(block.get("resource"))
    if "annotations" in block:
        without_nulls(block["annotations"], "an annotation")


def _check_contents(value: Any) -> None:
    contents = without_nulls(value, "a resource in it")
    body = contents.get("text", contents.get("blob"))
    if type(contents.get("uri")) is not str or type(body) is not str:
        raise MalformedResult("a resource in it lacks a uri, or a text or blob")
