"""Asking a gateway of our own, started for one command."""

from pathlib import Path

from tidegate.cli import progress
from tidegate.config import Config, data_directory
from tidegate.core.call import Call, Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, RpcError


async def ask(config: Config, data: Path | None, method: str, params: Object) -> Object:
    from tidegate.app import PLAIN_CLIENT, open_gateway
    from tidegate.endpoint.rounds import converse

    folder = data_directory(data, config.path)
    async with open_gateway(config, folder, progress.report_trouble) as gateway:
        pipeline = gateway.pipeline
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
