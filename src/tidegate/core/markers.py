"""The markers that replace text which a filter has removed, and the notice that explains them to the model."""

from collections.abc import Collection
from enum import StrEnum

from tidegate.core.wire.content import REMOVAL_NOTICE


class RemovalKind(StrEnum):
    """What a filter has removed. A call that would write its marker back is refused."""

    SECRET = "secret"
    HIDDEN_TEXT = "hidden_text"

    @property
    def marker(self) -> str:
        return f"[{self.replace('_', ' ')} removed by Tidegate]"


_MARKERS = tuple(kind.marker.encode() for kind in RemovalKind)


def has_marker(data: bytes) -> bool:
    return any(map(data.__contains__, _MARKERS))


def removal_notice(removed: Collection[str]) -> str:
    """Explain a result's markers to the model. The notice holds no marker itself, so that a model can quote it."""
    names = {RemovalKind.SECRET: "a secret", RemovalKind.HIDDEN_TEXT: "text that a person could not see"}
    what = " and ".join(name for kind, name in names.items() if kind in removed)
    return (
        f"{REMOVAL_NOTICE}{what} in this result with a marker. Everything else is as the server sent it. "
        "A call that contains such a marker is refused, since it would overwrite the original.]"
    )
