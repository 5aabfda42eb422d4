"""What a filter is given: one message of a server, on its way to a client."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from tidegate.core.markers import RemovalKind
from tidegate.security import scan
from tidegate.security.filters.secrets import SecretMasker
from tidegate.security.scan.scanner import ScanFinding


class Outbound(Enum):
    RESULT = auto()
    ERROR = auto()
    QUESTION = auto()
    PROGRESS = auto()
    LOG = auto()
    TASK_STATUS = auto()
    UPDATE = auto()
    """That a resource has changed, or that a person is done at a link."""
    DEFINITION = auto()
    INSTRUCTIONS = auto()


class OutboundMessage(Struct):
    """One message of a server, as the filters before this one have left it."""

    kind: Outbound
    value: Any
    """Any JSON value. It may be shared, so a filter makes a changed copy and passes that to `replace`."""
    data: bytes
    """The value as JSON, which is far quicker to search than its strings."""
    maskers: Sequence[SecretMasker]
    findings: frozenset[ScanFinding] = frozenset()
    removed: tuple[RemovalKind, ...] = ()
    """What the filters have put a marker in place of. The model is told."""

    def replace(self, value: Any, removed: RemovalKind | None = None) -> None:
        """Make this the message's value. The same object as before changes nothing."""
        if value is not self.value:
            self.value, self.data = value, scan.searchable_json(value)
            self.removed += (removed,) if removed and removed not in self.removed else ()


Filter = Callable[[OutboundMessage], None]
"""Reads a message and may replace its value. It does no I/O, and a large message is filtered in a thread."""
