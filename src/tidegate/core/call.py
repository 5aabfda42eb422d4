"""One request on its way through the gateway.

What a request is about, under the name that rules and records use.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from tidegate.core.labels import DataLabel
from tidegate.core.principal import Principal
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.revisions import Era


class Subject(NamedTuple):
    server: str
    kind: Literal["tool", "prompt", "resource", "template"]
    name: str
    """The server's own, however it is exposed."""
    source: str | None = None
    """The tool that a narrow one is made from."""

    def generalized(self) -> "Subject":
        """A caller makes up URIs, so a server's resources count as one."""
        return self if self.kind in ("tool", "prompt") else Subject(self.server, "resource", "*")

    def __str__(self) -> str:
        marker = {"tool": "", "prompt": "prompt:"}.get(self.kind, "resource:")
        return f"{self.server}__{marker}{self.name}"


Notify = Callable[[Object], bool | None]
"""Takes a message for a client, and never blocks. False says that it has no way to get there."""
Ask = Callable[[Object], Awaitable[Object]]
"""Puts a question to a client. Its refusal is raised as `RpcError`."""


class ClientTraits(NamedTuple):
    """What a server may learn of a client, and so what its lists may depend on.

    Only the edges look inside. To the pipeline it is a key.
    """

    era: Era
    capabilities: bytes = b"{}"
    """Canonical JSON."""


class Caller(NamedTuple):
    principal: Principal
    traits: ClientTraits
    server: str | None = None
    """The one server behind the caller's endpoint, or None where all are merged."""
    profile: str | None = None
    uses_search: bool = False
    """Whether its endpoint keeps the tools behind a search."""
    is_app: bool = False
    """Whether it is an AI app, by its credential or its own word. An app starts tainted."""

    @property
    def endpoint(self) -> tuple[str | None, str | None, bool]:
        """Sessions, tasks and states belong to the one at which they began."""
        return self.server, self.profile, self.uses_search


class Continuation(NamedTuple):
    """Where a call stands between two rounds. Inside the gateway, this is its `requestState`."""

    server: str | None
    """None where the call starts afresh, once the person has been to a link."""
    round: int
    """The number of the one to come."""
    call_id: str
    resume_token: str | None = None
    """Of a call that is still running at its server."""
    server_state: str | None = None


class TaskUpdate(NamedTuple):
    message: str | None
    ttl_ms: int | None
    poll_ms: int
    is_cancelled: bool


class ReadLabels(Struct):
    """What a call lets its caller read."""

    server: str
    source: str
    labels: frozenset[DataLabel]


def drop_notification(message: Object) -> bool:
    """Where notifications go when nobody listens."""
    return False


class Call(Struct):
    """One round of a request, in the 2026-07-28 shape, with no id, token or claim of the caller."""

    caller: Caller
    method: str
    params: Object
    notify: Notify = drop_notification
    headers: Mapping[str, str] | None = None
    """The request's HTTP headers, where its transport repeats arguments in them."""
    log_level: str | None = None
    """The lowest level of the server's log that the caller wants to see, if any."""
    continuation: Continuation | None = None
    input_errors: Mapping[str, RpcError] | None = None
    """Beside `inputResponses`: the questions to which the caller answered with an error."""
    on_task: Callable[[TaskUpdate], None] | None = None
    """Told when the server makes a task of the call, and how that task is doing."""
    takes_tasks: bool = False
    """Whether the caller can follow a task, should the server make one."""
    wants_task: bool = False
    """Whether it has asked for one."""
    id: str = ""
    """The same in all its rounds. The pipeline sets this and the subject."""
    subject: Subject | None = None
    read_labels: ReadLabels | None = None
    """Shared by its rounds, and kept for a result that is fetched later."""
    subcalls: Sequence["Call"] = ()
    """Those whose results are in its own."""
