"""How much of a cap a result's structured content takes."""

from tidegate.pipeline.output.cutting import content_size
from tidegate.wire.codec import Object, encode
from tidegate.wire.content import is_only_structured, readable_structure
from tidegate.wire.revisions import GATEWAY_META

TRUNCATED_KEY = GATEWAY_META + "truncated"


def structure_size(result: Object) -> int:
    """Its bytes as JSON, less escapes and copies of media: a copy of a text counts as that text."""
    if "structuredContent" not in result:
        return 0
    as_json = encode(readable_structure(result))
    return len(as_json) - as_json.count(b"\\") + as_json.count(b"\\\\")


def size_as_text(result: Object) -> int:
    """The content's size, with the JSON that a host adds where there is no text beside it."""
    added = encode(readable_structure(result)) if is_only_structured(result) else b""
    return content_size(result["content"]) + len(added)
