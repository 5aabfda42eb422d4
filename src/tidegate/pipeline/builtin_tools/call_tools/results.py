"""Combines the results of a batch's calls into one result, within the output cap."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.core.call import Call
from tidegate.core.text import shorten
from tidegate.core.verdict import VERDICT_KEY, WARNING_KEY
from tidegate.core.wire.codec import Object, encode, value_at
from tidegate.core.wire.content import is_media, is_only_structured, readable_structure
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.revisions import GATEWAY_META
from tidegate.pipeline.errors import TargetNotFound
from tidegate.pipeline.output.cap import OutputCap
from tidegate.pipeline.output.truncate import content_size, size_as_text, structure_size

_RELAYED_KEYS = ("isError", "content", "structuredContent")
_RESULT_OVERHEAD_BYTES = 400
_MIN_SHARE_BYTES = 1_400
_MAX_GATEWAY_ERROR_LENGTH = 1_000
_ERROR_IN_CONTENT = "This error is too long to repeat here. Its message and data are in `content`."


class BatchResult(NamedTuple):
    """The outcome of one call of a batch."""

    call: Call
    result: Object
    """For a protocol error, a result that stands for it."""
    error: Object | None = None

    @property
    def entry(self) -> Object:
        """The call's item in the batch's structured content."""
        name = shorten(str(self.call.params.get("name", "")), 200)
        entry: Object = {"name": name, "isError": False}
        entry |= {key: self.result[key] for key in _RELAYED_KEYS if key in self.result}
        # A server's own `_meta` is not meant for the model, which may be shown the whole entry.
        meta = self.result.get("_meta", {}).items()
        entry["_meta"] = {key: value for key, value in meta if key.startswith(GATEWAY_META)}
        return entry | {"error": self.error} if self.error else entry


def error_result(call: Call, error: RpcError) -> BatchResult:
    """Turn one call's protocol error into its part of the batch."""
    body = error.body
    if isinstance(error, TargetNotFound) or not call.subject:  # It can only repeat what the caller sent.
        body = body | {"message": shorten(error.message, _MAX_GATEWAY_ERROR_LENGTH)}
        call = Call(call.caller, call.method, call.params)  # With no subject, no cursor reveals that the tool exists.
    return BatchResult(call, {"content": [_text_block(body["message"])], "isError": True}, body)


def merge_results(parts: Sequence[BatchResult], cap: OutputCap, limit: int) -> Object:
    """Truncate the parts to fit `limit` together, and combine them."""
    return combine_entries([part.entry for part in _fit_to_limit(parts, cap, limit)])


def combine_entries(entries: Sequence[Object]) -> Object:
    """Build the batch's result, both as content and as structure, since some clients show a model only one of them."""
    content: list[Object] = []
    results: list[Object] = []
    for number, entry in enumerate(entries, 1):
        content.append(_text_block(f"[{number}] {entry['name']}{': error' if entry['isError'] else ''}"))
        blocks = enumerate(entry["content"], len(content))
        results.append(entry | {"content": [_replace_media(block, at) for at, block in blocks]})
        content += _blocks(entry)
    whole: Object = {"resultType": "complete", "content": content, "structuredContent": {"results": results}}
    if all(entry["isError"] for entry in results):
        whole["isError"] = True
    if len(results) == 1 and (verdict := results[0]["_meta"].get(VERDICT_KEY)):
        whole["_meta"] = {VERDICT_KEY: verdict}
    return whole


def split_entries(result: Object) -> list[Object]:
    """Undo `combine_entries`: return its entries, with their media."""
    entries, at = [], 1
    for entry in result["structuredContent"]["results"]:
        entries.append(entry | {"content": result["content"][at : at + len(entry["content"])]})
        at += 1 + len(_blocks(entries[-1]))
    return entries


def _fit_to_limit(parts: Sequence[BatchResult], cap: OutputCap, limit: int) -> list[BatchResult]:
    """Share the limit out. Small results stay whole, and the large ones divide what is left."""
    sizes = list(map(_required_size, parts))
    fitted, budget = list(parts), limit
    for left, at in enumerate(sorted(range(len(parts)), key=sizes.__getitem__), -len(parts)):
        (call, result, error), share = parts[at], max(budget // -left, _MIN_SHARE_BYTES)
        if sizes[at] > share and call.subject and VERDICT_KEY not in result.get("_meta", ()):
            if error:
                data = [_text_block(encode(error["data"]).decode())] if "data" in error else []
                result = result | {"content": result["content"] + data}
                error = {"code": error["code"], "message": _ERROR_IN_CONTENT}
            fitted[at] = BatchResult(call, _apply_cap(cap, call, result, share, limit), error)
        budget -= min(sizes[at], share)
    return fitted


def _apply_cap(cap: OutputCap, call: Call, result: Object, share: int, page_size: int) -> Object:
    """Truncate one result. The notice that something was masked, which is the last block, stays on the first page."""
    end = len(result["content"]) - bool(value_at(result, ("_meta", WARNING_KEY, "removed")))
    blocks, notice = result["content"][:end], result["content"][end:]
    budget = share - _RESULT_OVERHEAD_BYTES - content_size(notice)
    capped = cap.apply(call, budget, result | {"content": blocks}, None, page_size)
    return capped | {"content": capped["content"] + notice}


def _required_size(part: BatchResult) -> int:
    """Count a result's bytes. A text and its structured copy count once."""
    structure = len(encode(part.error)) if part.error else structure_size(part.result)
    return _RESULT_OVERHEAD_BYTES + max(size_as_text(part.result), structure)


def _blocks(entry: Object) -> list[Object]:
    if is_only_structured(entry):
        return [*entry["content"], _text_block(encode(readable_structure(entry)).decode())]
    return list(entry["content"])


def _replace_media(block: Object, at: int) -> Object:
    """Replace a media block with a pointer to it. As JSON, it would cost a model much and tell it nothing."""
    return _text_block(f"[This {block['type']} is at index {at} of the content.]") if is_media(block) else block


def _text_block(text: str) -> Object:
    return {"type": "text", "text": text}
