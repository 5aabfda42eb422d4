"""Working out a tool's labels from its definition. Doubt means `change`."""

import re

from tidegate.core.labels import Effect, Labels, Source
from tidegate.wire.codec import Object

_READING = frozenset({"get", "list", "read", "search", "find"})


def infer(name: str, definition: Object) -> Labels:
    hints = definition.get("annotations", {})
    verb = re.split("[^a-z]", name)[0]
    if hints.get("destructiveHint") is True or hints.get("readOnlyHint") is False:
        return _inferred(Effect.CHANGE, "its server says that it does more than read")
    if verb in _READING:
        return _inferred(Effect.READ, f"its name says `{verb}`")
    return _inferred(Effect.CHANGE, "nothing shows that it only reads")._replace(is_doubtful=True)


def _inferred(effect: Effect, reason: str) -> Labels:
    return Labels(effect=effect, source=Source.INFERRED, reason=reason)
