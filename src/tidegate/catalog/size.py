"""What a definition costs in a model's prompt."""

from tidegate.wire.codec import Object, encode

_BYTES_PER_TOKEN = 4.4  # Fitted to o200k_base, on real tools' definitions.
_MODEL_VISIBLE_FIELDS = ("name", "description", "inputSchema")


def estimate_tokens(tool: Object) -> int:
    """An estimate: each model counts in its own way."""
    shown = {key: tool[key] for key in _MODEL_VISIBLE_FIELDS if key in tool}
    return round(len(encode(shown)) / _BYTES_PER_TOKEN)
