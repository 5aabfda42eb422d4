"""What takes the place of text that a filter has removed, and how the model is told."""

from collections.abc import Collection
from enum import StrEnum

from tidegate.core.wire.content import REMOVAL_NOTICE

_MARKER_SUFFIX = " removed by Tidegate]"


class RemovalKind(StrEnum):
    SECRET = "secret"
    HIDDEN_TEXT = "hidden_text"

    @property
    def marker(self) -> str:
        return f"[{self.replace('_', ' ')}{_MARKER_SUFFIX}"


_MARKERS = tuple(one.marker.encode() for one in RemovalKind)


def has_marker(data: bytes) -> bool:
    return _MARKERS[0] in data or _MARKERS[1] in data


def removal_notice(removed: Collection[str]) -> str:
    """It holds no marker itself, so that a model can quote it."""
    names = {RemovalKind.SECRET: "a secret", RemovalKind.HIDDEN_TEXT: "text that a person could not see"}
    what = " and ".join(name for kind, name in names.items() if kind in removed)
    return (
        f"{REMOVAL_NOTICE}{what} in this result with a marker. Everything else is as the "
        "server sent it. A call that contains such a marker is refused, since it would overwrite "
        "the original.]"
    )
