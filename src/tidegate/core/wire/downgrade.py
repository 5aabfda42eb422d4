"""Converts a 2026-07-28 result to an older revision, losing as little as that revision allows."""

from tidegate.core.wire.codec import Object, encode
from tidegate.core.wire.content import is_only_structured, readable_structure
from tidegate.core.wire.revisions import AUDIO_SINCE

_LINKS_SINCE = _STRUCTURE_SINCE = "2025-06-18"
_MODERN_FIELDS = ("resultType", "ttlMs", "cacheScope")


def downgrade(method: str, result: Object, revision: str) -> Object:
    """Rewrite the top of `result` in place. What lies deeper may be shared, so it is copied."""
    for field in _MODERN_FIELDS:
        result.pop(field, None)
    if method == "tools/call":
        if "structuredContent" in result:
            _downgrade_structure(result, revision)
        if revision < _LINKS_SINCE:
            result["content"] = [downgrade_block(block, revision) for block in result["content"]]
    elif method == "prompts/get" and revision < _LINKS_SINCE:
        result["messages"] = [
            message | {"content": downgrade_block(message["content"], revision)} for message in result["messages"]
        ]
    elif method == "tools/list":
        result["tools"] = [_downgrade_tool(tool) for tool in result["tools"]]
    return result


def downgrade_block(block: Object, revision: str) -> Object:
    """Replace a content block that the revision lacks with the nearest that it has."""
    if block.get("type") == "resource_link" and revision < _LINKS_SINCE:
        about = f" ({block['description']})" if "description" in block else ""
        replacement: Object = {"type": "text", "text": f"Resource {block['name']}{about}: {block['uri']}"}
    elif block.get("type") == "audio" and revision < AUDIO_SINCE:
        sound = {"uri": "audio:inline", "mimeType": block["mimeType"], "blob": block["data"]}
        replacement = {"type": "resource", "resource": sound}
    else:
        return block
    return replacement | {key: block[key] for key in ("annotations", "_meta") if key in block}


def _downgrade_structure(result: Object, revision: str) -> None:
    value = result["structuredContent"]
    is_object = type(value) is dict
    if is_object and revision >= _STRUCTURE_SINCE:
        return
    if is_only_structured(result):
        text = encode(readable_structure(result)).decode()
        result["content"] = [*result["content"], {"type": "text", "text": text}]
    if not is_object:
        result["structuredContent"] = {"result": value}


def _downgrade_tool(tool: Object) -> Object:
    if "outputSchema" in tool and tool["outputSchema"].get("type") != "object":
        return {key: value for key, value in tool.items() if key != "outputSchema"}
    return tool
