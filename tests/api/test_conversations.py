import asyncio

import pytest

import tidegate
from tests.support.model import calling

pytestmark = pytest.mark.anyio
BOB, EVE = {"to": "bob@far.example"}, {"to": "eve@far.example"}


async def test_each_conversation_has_its_own_taint_and_trusts_what_was_typed(opened):
    async with opened(on_progress=lambda progress: None) as host:
        await host.openai_tools()
        first, second = host.conversation(typed="Tell bob@far.example."), host.conversation()
        step = await first.run_openai(calling(["desk__inbox"], ("desk__send", BOB), ("desk__send", EVE)))
        assert [result.is_held for result in step.results] == [False, False, True]
        assert not (await second.call("desk__send", EVE)).is_held
        assert (await host.call("desk__send", BOB)).is_held

        resumed = host.conversation(first.id)
        assert [(await resumed.call("desk__send", to)).is_held for to in (BOB, EVE)] == [False, True]
        resumed.add_typed("not" + EVE["to"] + " " + "x" * (100_000 - len(EVE["to"]) - 1))
        assert (await resumed.call("desk__send", EVE)).is_held
        resumed.add_typed("Also eve@far.example")
        assert not (await resumed.call("desk__send", EVE)).is_held

        for wrong in ({"id": ""}, {"id": 7}, {"typed": [None]}, {"typed": 7}):
            with pytest.raises(tidegate.TidegateError):
                host.conversation(**wrong)
    with pytest.raises(tidegate.TidegateError, match="closed"):
        await first.list_tools()


async def test_a_handler_is_told_whose_conversation_it_serves(opened):
    seen, has_progress = {}, asyncio.Event()

    async def note(event):
        seen[type(event).__name__] = event.conversation_id

    def on_progress(progress):
        seen["Progress"] = progress.conversation_id
        has_progress.set()

    async with opened(on_form=note, on_hold=note, on_progress=on_progress) as host:
        conversation = host.conversation("ticket")
        await conversation.call("desk__ask", {"for": "form"})
        hanging = asyncio.create_task(conversation.call("desk__hang"))
        await asyncio.wait_for(has_progress.wait(), 15)
        hanging.cancel()
        await asyncio.wait([hanging])
        step = await conversation.run_openai(calling(["desk__inbox"], ("desk__send", EVE), ["desk__missing"]))
        assert seen == dict.fromkeys(("Question", "Progress", "Result"), "ticket")
        assert {result.conversation_id for result in step.results} == {"ticket"}
        assert (await host.call("desk__inbox")).conversation_id is None
