"""The base class of the tools that the gateway itself offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from tidegate.auth.identity.directory import Directory
from tidegate.catalog.arguments import LenientChecker
from tidegate.catalog.catalog import CatalogEntry
from tidegate.config.addresses import Remote
from tidegate.config.servers import ServerConfig
from tidegate.core.call import Caller, Subject
from tidegate.core.labels import Effect, Labels, LabelSource
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.snapshot import Snapshot
from tidegate.security.guards.policy import AccessPolicy

_SERVER = ServerConfig("tidegate", Remote(""), prefix="tidegate")
"""Stands in for a server, with no rates or labels of its own, and no files on this machine."""
_NO_ACCESS_RULES = AccessPolicy(None, Directory())


class BuiltinTool(ABC):
    """A tool that the gateway answers itself. Its calls pass the same guards, and are audited, like any other.

    Access rules cannot name one. So a tool must check for itself that the caller may use whatever it reaches.
    """

    name: ClassVar[str]
    input_schema: ClassVar[Object]
    """The guards correct and check the arguments against this schema. They let through what they cannot decide."""
    labels: ClassVar[Labels] = Labels(effect=Effect.READ, source=LabelSource.SHIPPED)
    is_search_only: ClassVar[bool] = False
    """Whether only the search endpoint, `/search/mcp`, offers the tool."""
    is_batch: ClassVar[bool] = False
    """Whether it only makes other calls. Rate limits then count those, and not its own."""

    @abstractmethod
    def definition(self, snapshot: Snapshot, caller: Caller, tools: Sequence[CatalogEntry]) -> Object | None:
        """Return the tool as this caller's list shows it, or None to leave it out.

        `tools` are the caller's other tools.
        """

    async def prepare(self, snapshot: Snapshot, ctx: CallContext) -> None:  # noqa: B027
        """Run after the guards and before the audit record. It may set `call.subject`, or deny the call."""

    @abstractmethod
    async def call(self, snapshot: Snapshot, ctx: CallContext) -> Object:
        """Return the result. If that holds a server's text, set `call.read_labels`, so that the caller is tainted."""

    def route(self, ctx: CallContext) -> None:
        """Fill in the parts of the context that the router sets for a server's tool."""
        if type(ctx.call.params.get("arguments") or {}) is not dict:
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, "The call was not made. `arguments` must be an object."))
        ctx.subject, ctx.server, ctx.policy = self._entry.subject, _SERVER, _NO_ACCESS_RULES
        ctx.entry = ctx.tool = self._entry
        ctx.labels, ctx.is_batch = self.labels, self.is_batch

    @cached_property
    def _entry(self) -> CatalogEntry:
        subject = Subject(_SERVER.name, "tool", self.name.removeprefix(f"{_SERVER.prefix}__"))
        definition = {"name": self.name, "inputSchema": self.input_schema}
        checker = LenientChecker(self.input_schema)
        return CatalogEntry(self.name, subject, self.name, definition, definition, checker=checker, labels=self.labels)
