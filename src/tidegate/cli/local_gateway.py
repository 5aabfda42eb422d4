"""Starts a gateway inside one command, such as `tools` or `call`, and sends it requests as `user:local`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from tidegate.config import Config, data_directory
from tidegate.core.call import Call, Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL
from tidegate.core.session import local_session
from tidegate.core.verdict import UNKNOWN_KEY
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, RpcError
from tidegate.pipeline.questions.input_loop import drive_to_completion
from tidegate.runtime.build import open_runtime
from tidegate.runtime.runtime import DEFAULT_CLIENT
from tidegate.runtime.serving import progress

SendRequest = Callable[[str, Object], Awaitable[Object]]
"""Takes a method and its params, and returns the result."""


@asynccontextmanager
async def local_gateway(config: Config, data: Path | None) -> AsyncIterator[SendRequest]:
    """Start the config's servers, and yield a function that sends a request.

    A protocol error ends the block as a `UserError`. Questions from servers are refused.
    """

    async def request(method: str, params: Object) -> Object:
        call = Call(caller, method, params)
        return await drive_to_completion(pipeline, call, await pipeline.handle(call), _refuse_question)

    caller, folder = Caller(LOCAL, DEFAULT_CLIENT, session=local_session()), data_directory(data, config.path)
    async with open_runtime(config, folder, progress.report_problems) as runtime:
        pipeline = runtime.pipeline
        await progress.start_and_wait(runtime.upstreams)
        states = {server.health().state for server in runtime.upstreams.servers.values()}
        if states == {"failed"}:
            raise UserError("No server could be started. Mend what is named above.")
        try:
            yield request
        except RpcError as error:
            is_unknown = value_at(error.body, ("data", UNKNOWN_KEY)) == "tool"
            advice = ". `tidegate tools` shows the names." if is_unknown else ""
            raise UserError(error.message + advice) from None


async def request_once(config: Config, data: Path | None, method: str, params: Object) -> Object:
    async with local_gateway(config, data) as request:
        return await request(method, params)


async def _refuse_question(question: Object) -> Object:
    raise RpcError(INTERNAL_ERROR, "The command line answers no questions.")
