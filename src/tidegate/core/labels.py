"""What a source's text holds, and what a call does."""

from enum import StrEnum
from typing import NamedTuple


class Holds(StrEnum):
    UNTRUSTED = "untrusted"
    """An outsider can write it."""
    PRIVATE = "private"
    SECRET = "secret"


class Effect(StrEnum):
    READ = "read"
    FETCH = "fetch"
    SEND = "send"
    PAY = "pay"
    GRANT = "grant"
    ADD = "add"
    CHANGE = "change"


class Source(StrEnum):
    """Where a tool's effect came from."""

    CONFIG = "config"
    SHIPPED = "shipped"
    INFERRED = "inferred"


OUTWARD = frozenset({Effect.FETCH, Effect.SEND, Effect.PAY, Effect.GRANT})
UNKNOWN_TEXT = frozenset({Holds.UNTRUSTED, Holds.PRIVATE})
"""What a source with no `reads` is taken to hold."""


class Labels(NamedTuple):
    """None is a label that nobody has given. A listed tool always has an effect and a source."""

    reads: frozenset[Holds] | None = None
    effect: Effect | None = None
    destinations: tuple[str, ...] | None = None
    """Dotted paths into the arguments."""
    needs_approval: bool = False
    source: Source | None = None
    reason: str = ""
    """Why it has this effect: one short, printable phrase, for a person or a model."""
    is_doubtful: bool = False
    """Whether the effect was inferred from so little that a person should look at it."""

    def over(self, defaults: "Labels") -> "Labels":
        """Fill in what is missing from `defaults`. The source and reason go with the effect."""
        return (self if self.effect else defaults)._replace(
            reads=defaults.reads if self.reads is None else self.reads,
            destinations=defaults.destinations if self.destinations is None else self.destinations,
            needs_approval=self.needs_approval or defaults.needs_approval,
        )


NO_LABELS = Labels()
