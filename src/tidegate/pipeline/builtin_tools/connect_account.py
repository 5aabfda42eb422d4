"""`tidegate__connect`, which gives the link at which a user connects their own account at a server."""

from collections.abc import Sequence
from typing import ClassVar

from tidegate.catalog.catalog import CatalogEntry
from tidegate.core.call import Caller
from tidegate.core.principal import person_of
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.core.wire.codec import Object, value_at
from tidegate.pipeline.builtin_tool import BuiltinTool
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.pipeline import Pipeline
from tidegate.pipeline.questions.url_elicitation import sign_in_denial
from tidegate.pipeline.snapshot import Snapshot
from tidegate.upstream.errors import SignInNeeded
from tidegate.upstream.per_user import PerUserUpstream


class ConnectAccount(BuiltinTool):
    """Gives a sign-in link. It is listed only while a server is waiting for this caller's account."""

    name = "tidegate__connect"
    input_schema: ClassVar[Object] = {"type": "object", "required": ["server"]}

    def __init__(self, pipeline: Pipeline) -> None:
        pass

    def definition(self, snapshot: Snapshot, caller: Caller, tools: Sequence[CatalogEntry]) -> Object | None:
        servers = snapshot.router.servers_for(caller)
        if not (waiting := [server.name for server in servers if server.for_caller(caller).status.needs_sign_in]):
            return None
        return {
            "name": self.name,
            "title": "Connect an account",
            "description": "Gives the link at which the user connects their account. "
            f"Until then, the tools of these servers may be missing: {', '.join(waiting)}.",
            "inputSchema": self.input_schema | {"properties": {"server": {"type": "string", "enum": waiting}}},
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        }

    async def call(self, snapshot: Snapshot, ctx: CallContext) -> Object:
        caller, name = ctx.call.caller, value_at(ctx.call.params, ("arguments", "server"))
        server = next((server for server in snapshot.router.servers_for(caller) if server.name == name), None)
        if not isinstance(server, PerUserUpstream):
            raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, "Name one of the servers in the description."))
        if server.for_caller(caller).status.needs_sign_in:
            raise CallDenied(sign_in_denial(server, caller, SignInNeeded()))
        text = f"The server `{server.name}` needs nothing more. Its tools are listed."
        if url := server.account_index.link_for(person_of(caller.principal.user), server.name):
            text += f" To connect another account, the user can open {url}"
        return {"resultType": "complete", "content": [{"type": "text", "text": text}]}
