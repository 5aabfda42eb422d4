"""Asking a gateway of our own, started for one command."""

from tidegate.app import PLAIN_CLIENT, open_pipeline
from tidegate.cli import progress
from tidegate.config import Config
from tidegate.core.call import Call, Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError


async def ask(config: Config, method: str, params: Object) -> Object:
    async with open_pipeline(config, progress.report_trouble) as pipeline:
        pipeline.fleet.start(PLAIN_CLIENT, awaited_for=0)
        await progress.wait_for_servers(pipeline.fleet)
        try:
            return await pipeline.handle(Call(Caller(LOCAL, PLAIN_CLIENT), method, params))
        except RpcError as error:
            raise UserError(error.message) from None
