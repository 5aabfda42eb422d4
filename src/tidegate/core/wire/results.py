"""Validates a server's result and brings it to the one shape that the gateway knows, changing nothing else."""

from typing import Any

from tidegate.core.wire.codec import Object
from tidegate.core.wire.revisions import GATEWAY_META, SERVER_INFO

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
    | {"sizes", "theme"}
)
_MAX_COMPLETIONS = 100


class MalformedResult(ValueError):
    """A server's message breaks the protocol. The text says how."""


def normalise(method: str, result: Any) -> Object:
    """Check a result in place, and drop the nulls that stand for unset protocol fields."""
    tidied = without_nulls(result, "the result")
    if "_meta" in tidied:
        strip_claims(tidied)
    if "resultType" not in tidied:
        tidied["resultType"] = "complete"
        # Only in the revision that names a result's type can structured content be null.
        if tidied.get("structuredContent", True) is None:
            del tidied["structuredContent"]
    elif tidied["resultType"] != "complete":
        return tidied
    if type(tidied.get("isError", False)) is not bool:
        tidied["isError"] = tidied["isError"] not in (0, "", "false", "False")
    if method in _LIST_IN:
        key = _LIST_IN[method]
        if tidied.get(key) is None:
            tidied[key] = []
        elif type(tidied[key]) is not list:
            raise MalformedResult(f"its {key} is not a list")
        if method == "resources/read":
            for contents in tidied[key]:
                _check_contents(contents)
        elif method == "prompts/get":
            for message in tidied[key]:
                if without_nulls(message, "a message").get("role") not in ("user", "assistant"):
                    raise MalformedResult("a message is from neither the user nor the assistant")
        for block in content_blocks(method, tidied):
            _check_block(block)
    elif method == "completion/complete":
        _check_completion(tidied.get("completion"))
    return tidied


def content_blocks(method: str, result: Object) -> list[Any]:
    """Return the content blocks of a tool's or a prompt's result."""
    if method == "prompts/get":
        return [message.get("content") for message in result["messages"]]
    return result["content"] if method == "tools/call" else []


def without_nulls(value: Any, what: str) -> Object:
    """Check that a value is an object, and delete, in place, the protocol fields that are null."""
    if type(value) is not dict:
        raise MalformedResult(f"{what} is not an object")
    if None in value.values():
        for key in _NEVER_NULL.intersection(value):
            if value[key] is None:
                del value[key]
    return value


def strip_claims(holder: Object) -> None:
    """Apply `without_claims` to an object's `_meta`, in place."""
    meta = holder.get("_meta")
    # PHP writes an empty object as `[]`, which is no reason to lose the result of a call that ran.
    kept = without_claims(meta) if type(meta) is dict else {}
    if kept:
        holder["_meta"] = kept
    elif meta != {}:
        holder.pop("_meta", None)


def without_claims(meta: Object) -> Object:
    """Copy a `_meta` without the keys that say who answered or what the gateway decided, which no peer may forge."""
    return {key: value for key, value in meta.items() if key != SERVER_INFO and not key.startswith(GATEWAY_META)}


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
    elif kind == "resource_link" and type(block.get("icons")) is list:
        for icon in block["icons"]:
            without_nulls(icon, "an icon")
    if "_meta" in block:
        strip_claims(block)
    if "annotations" in block:
        if type(block["annotations"]) is dict:
            without_nulls(block["annotations"], "an annotation")
        else:
            del block["annotations"]


def _check_contents(value: Any) -> None:
    contents = without_nulls(value, "a resource in it")
    body = contents.get("text", contents.get("blob"))
    if type(contents.get("uri")) is not str or type(body) is not str:
        raise MalformedResult("a resource in it lacks a uri, or a text or blob")
    if "_meta" in contents:
        strip_claims(contents)


def _check_completion(value: Any) -> None:
    completion = without_nulls(value, "its completion")
    values = completion.get("values")
    if type(values) is not list or any(type(one) is not str for one in values):
        raise MalformedResult("its completion is not a list of strings")
    if len(values) > _MAX_COMPLETIONS:  # The SDKs refuse any more.
        completion.setdefault("total", len(values))
        completion |= {"values": values[:_MAX_COMPLETIONS], "hasMore": True}
