"""A filter that crashes costs only the message that it was given."""

import json

import pytest

from tidegate.api.handlers import Handlers
from tidegate.api.local import open_local, read_config, wait_until_ready
from tidegate.core.call import Call, Caller
from tidegate.core.principal import LOCAL
from tidegate.runtime.runtime import DEFAULT_CLIENT
from tidegate.security.filters import chain
from tidegate.security.filters.message import Outbound

CALLER = Caller(LOCAL, DEFAULT_CLIENT)


@pytest.mark.anyio
@pytest.mark.parametrize("kind", [Outbound.INSTRUCTIONS, Outbound.DEFINITION, Outbound.RESULT])
async def test_only_that_message_is_withheld(mock, tmp_path, monkeypatch, kind):
    def crash(message):
        assert not (message.kind is kind and b"TICKET" in message.data)

    monkeypatch.setattr(chain, "FILTERS", (crash,))
    server = mock()
    server.instructions = "Start at TICKET-1."
    server.tool("other", description="Finds TICKET-2.")(lambda request: "")
    server.tool("find")(lambda request: "See TICKET-3.")
    (config := tmp_path / "tidegate.yaml").write_text(json.dumps({"servers": {"s": server.entry}}))
    async with open_local(read_config(config), tmp_path / "data", Handlers()) as (_, runtime):
        await wait_until_ready(runtime)
        said = {
            Outbound.INSTRUCTIONS: await runtime.pipeline.describe(CALLER),
            Outbound.DEFINITION: await runtime.pipeline.handle(Call(CALLER, "tools/list", {})),
            Outbound.RESULT: await runtime.pipeline.handle(Call(CALLER, "tools/call", {"name": "s__find"})),
        }
    assert [each for each, value in said.items() if "TICKET" not in str(value)] == [kind]
