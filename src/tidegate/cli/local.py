"""Asking a gateway of our own, started for one command."""

from tidegate.app import PLAIN_CLIENT, open_pipeline
from tidegate.cli import progress
from tidegate.config import Config
from tidegate.core.call import Call, Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL
from tidegate.endpoint.rounds import converse
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RpcError


async def ask(config: Config, method: str, params: Object) -> Object:
    async with open_pipeline(config, progress.report_trouble) as pipeline:
        pipeline.fleet.start(PLAIN_CLIENT, awaited_for=0)
        await progress.wait_for_servers(pipeline.fleet)
        states = {server.health().state for server in pipeline.fleet.servers.values()}
        if states == {"failed"}:
            raise UserError("No server could be started. Mend what is named above.")
        try:
            call = Call(Caller(LOCAL, PLAIN_CLIENT), method, params)
            return await converse(pipeline, call, await pipeline.handle(call), _refuse)
        except RpcError as error:
            is_unknown = error.message.startswith("Unknown tool")
            advice = ". `tidegate tools` shows the names." if is_unknown else ""
            raise UserError(error.message + advice) from None


async def _refuse(question: Object) -> Object:
    raise RpcError(INTERNAL_ERROR, "The command line answers no questions.")
