"""One request on its way through the gateway."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tidegate.core.principal import Principal
from tidegate.wire.codec import Object
from tidegate.wire.revisions import Era


class Traits(NamedTuple):
    """What a server may learn of a client, and so what its lists may depend on.

    Only the edges look inside. To the pipeline it is a key.
    """

    era: Era
    capabilities: bytes = b"{}"
    """Canonical JSON."""


@dataclass(frozen=True, slots=True)
class Caller:
    principal: Principal
    traits: Traits
    server: str | None = None
    """The one server behind the caller's endpoint, or None where all are merged."""


def ignore(message: Object) -> None:
    """Where notifications go when nobody listens."""


@dataclass(slots=True)
class Call:
    """A request in the 2026-07-28 shape, less its envelope: no id, token or claim of the caller."""

    caller: Caller
    method: str
    params: Object
    notify: Callable[[Object], None] = ignore
    """Takes each notification that belongs to this call. It never blocks."""
    headers: Mapping[str, str] | None = None
    """The request's HTTP headers, where its transport repeats arguments in them."""
