"""Converts a server's question, and the client's answer, to the revision of whoever receives it."""

import os
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tidegate.core.wire.capabilities import ELICITATION, NEEDED_FOR, SAMPLING
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, URL_ELICITATION_REQUIRED, RpcError
from tidegate.core.wire.results import MalformedResult, without_claims
from tidegate.core.wire.revisions import AUDIO_SINCE, RELATED_TASK

MAY_ASK = frozenset({"tools/call", "prompts/get", "resources/read"})
"""The methods during which a server may ask a question."""

_LISTS_AND_MODES_SINCE = "2025-11-25"


def checked_question(request: Any) -> Object:
    """Validate a question, and remove what ties it to its server's session. Raises `MalformedResult`."""
    method = request.get("method") if type(request) is dict else None
    if type(method) is not str or method not in NEEDED_FOR:
        raise MalformedResult("it asks for something that no client offers")
    sent = request.get("params") or {}
    if type(sent) is not dict or not _is_complete(method, sent):
        raise MalformedResult(f"its {method} is incomplete")
    params = {key: value for key, value in sent.items() if value is not None and key != "task"}
    if type(meta := params.pop("_meta", None)) is dict:
        meta = without_claims(meta)
        for key in ("progressToken", RELATED_TASK):
            meta.pop(key, None)
        if meta:
            params["_meta"] = meta
    return {"method": method, "params": params}


def is_link(question: Object) -> bool:
    """Whether a question is a URL elicitation."""
    return bool(question["method"] == ELICITATION and question["params"].get("mode") == "url")


def links_in(error: RpcError) -> list[Object]:
    """Return the URL elicitations in a legacy server's error: links to visit before it will take the call."""
    data = error.body.get("data") if error.code == URL_ELICITATION_REQUIRED else None
    found = data.get("elicitations") if type(data) is dict else None
    return [
        checked_question({"method": ELICITATION, "params": params})
        for params in (found if type(found) is list else ())
        if type(params) is dict and params.get("mode") == "url" and _is_complete(ELICITATION, params)
    ]


def for_client(question: Object, revision: str) -> Object:
    """Convert a question to the client's revision."""
    method, params = question["method"], question["params"]
    if is_link(question):
        # The modern revision has no such id, but Codex fails the call without one.
        params = params | {"elicitationId": params.get("elicitationId") or secrets.token_urlsafe(12)}
    elif revision < _LISTS_AND_MODES_SINCE and method == ELICITATION:
        params = params | {"requestedSchema": _older_form(params["requestedSchema"], revision)}
    elif revision < _LISTS_AND_MODES_SINCE and method == SAMPLING:
        messages = [
            message | {"content": _older_block(block, revision)}
            for message in params["messages"]
            for block in blocks_in(message)
        ]
        params = params | {"messages": messages}
    return {"method": method, "params": params}


def for_server(method: str, answer: Object, revision: str) -> Object:
    """Convert a client's answer to the server's revision, without the client's own envelope."""
    answer = {
        key: value for key, value in answer.items() if value is not None and key not in ("_meta", "resultType")
    } | _kept_meta(answer)
    if method != SAMPLING or revision >= _LISTS_AND_MODES_SINCE:
        return answer
    blocks = [_older_block(block, revision) for block in blocks_in(answer)]
    if len(blocks) == 1:
        return answer | {"content": blocks[0]}
    text = "\n".join(str(block.get("text")) for block in blocks if block.get("type") == "text")
    return answer | {"content": {"type": "text", "text": text}}


def checked_answers(answers: Any) -> Object:
    if type(answers) is not dict or any(type(one) is not dict for one in answers.values()):
        raise RpcError(INVALID_PARAMS, "params.inputResponses must be an object of objects.")
    return answers


def _kept_meta(answer: Object) -> Object:
    meta = answer.get("_meta")
    kept = without_claims(meta) if type(meta) is dict else {}
    kept.pop(RELATED_TASK, None)
    return {"_meta": kept} if kept else {}


def _is_complete(method: str, params: Object) -> bool:
    if method == SAMPLING:
        messages = params.get("messages")
        return type(messages) is list and all(type(message) is dict for message in messages)
    if method != ELICITATION:
        return True
    if params.get("mode") == "url":
        return type(params.get("url")) is str and type(params.get("message")) is str
    is_form = params.get("mode") in (None, "form")
    return is_form and type(params.get("requestedSchema")) is dict


def blocks_in(message: Object) -> list[Object]:
    """Return a sampling message's content as a list, whether it is one block or several."""
    content = message.get("content")
    return [one for one in (content if type(content) is list else [content]) if type(one) is dict]


def _older_block(block: Object, revision: str) -> Object:
    if block.get("type") == "audio" and revision < AUDIO_SINCE:
        return {"type": "text", "text": "[Audio was left out here.]"}
    return block


def _older_form(schema: Object, revision: str) -> Object:
    """Convert a form for an older revision, which spells titled choices differently and has no multi-select."""
    fields, required = schema.get("properties"), schema.get("required")
    older = {}
    for name, field in fields.items() if type(fields) is dict else ():
        if type(field) is not dict or field.get("type") != "array":
            older[name] = _older_field(field)
        elif type(required) is list and name in required:
            raise RpcError(INVALID_PARAMS, f"Forms of revision {revision} have no multiple choice.")
    return schema | {"properties": older}


def _older_field(field: Any) -> Any:
    choices = field.get("oneOf") if type(field) is dict else None
    if type(choices) is not list or not all(type(one) is dict for one in choices):
        return field
    return {key: value for key, value in field.items() if key != "oneOf"} | {
        "enum": [choice.get("const") for choice in choices],
        "enumNames": [choice.get("title", choice.get("const")) for choice in choices],
    }


def folders_of_roots(answer: Object) -> list[Path]:
    """Return the local folders in a client's answer to `roots/list`, with their links resolved."""
    roots = answer.get("roots")
    uris = [value_at(root, ("uri",)) for root in roots] if type(roots) is list else []
    paths = (unquote(uri.removeprefix("file://")) for uri in uris if type(uri) is str and uri.startswith("file:///"))
    return [Path(os.path.realpath(path)) for path in paths if path.isprintable()]
