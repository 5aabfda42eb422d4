import asyncio
import dataclasses
import inspect
import json
import pickle
import subprocess
import sys

import pytest

import tidegate
from tests.support.gateway import KEYS
from tests.support.listeners import free_port
from tests.support.mock import Fault
from tests.support.model import calling, saying

pytestmark = pytest.mark.anyio


def test_the_public_surface_is_this_and_no_more():
    def members(name):
        thing = getattr(tidegate, name)
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        names = {*vars(thing), *(field.name for field in fields)}
        return " ".join(sorted(one for one in names if not one.startswith("_")))

    assert {name: members(name) for name in tidegate.__all__} == {
        "Conversation": "add_typed id",
        "GatewayApp": "lifespan",
        "Handlers": "on_call on_form on_hold on_link on_progress on_result on_sampling roots",
        "Host": "anthropic_tools call conversation get_prompt list_prompts list_resource_templates "
        "list_resources list_tools openai_tools read_resource run_anthropic run_openai search",
        "Progress": "conversation_id message name progress total",
        "Question": "conversation_id name params",
        "Result": "arguments conversation_id data is_error is_held name raw seconds text verdict",
        "Step": "held messages results",
        "TidegateError": "code verdict",
        "connect": "",
        "open_config": "",
    }


def test_what_may_be_given_by_position_is_this_and_no_more():
    things = {name: getattr(tidegate, name) for name in tidegate.__all__}
    things |= {name: one for name, one in vars(tidegate.Host).items() if name[0] != "_"}
    del things["TidegateError"]
    positional = {
        f"{name}({one.name})"
        for name, thing in things.items()
        for one in inspect.signature(thing).parameters.values()
        if one.kind is one.POSITIONAL_OR_KEYWORD and one.name != "self"
    }
    assert " ".join(sorted(positional)) == (
        "GatewayApp(config) call(arguments) call(name) connect(url) conversation(id) get_prompt(arguments) "
        "get_prompt(name) open_config(config) read_resource(uri) run_anthropic(reply) "
        "run_openai(reply) search(query)"
    )


def test_nothing_internal_shows_through_the_api():
    assert [name for name in dir(tidegate) if name[0] != "_"] == tidegate.__all__
    assert tidegate.TidegateError.__bases__ == (Exception,)
    with pytest.raises(tidegate.TidegateError, match="open_config") as raised:
        tidegate.Host("tidegate.yaml")
    assert raised.exconly().startswith("tidegate.TidegateError: ")
    assert pickle.loads(pickle.dumps(raised.value)).args == raised.value.args


def test_importing_the_package_imports_nothing_of_it():
    program = "import sys, tidegate; print([one for one in sys.modules if 'tidegate.' in one])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


async def test_a_program_lists_searches_and_calls_and_its_mistakes_are_named(opened):
    async with opened() as host:
        (await host.list_tools())[0]["inputSchema"].clear()
        assert (await host.list_tools())[0]["inputSchema"]["type"] == "object"
        assert (await host.search("repeat arguments", limit=1))[0]["name"] == "desk__echo"
        assert (await host.call("desk__echo", {"n": 10**30})).text == json.dumps({"n": 10**30})
        for mistake, said in [
            (host.call("desk__ecko"), "Unknown tool"),
            (host.call("desk__echo", {"n": float("nan")}), "as JSON"),
            (host.call("desk__echo", {"n": {1}}), "type set"),
            (host.call("desk__echo", "{}"), "as a dict"),
            (host.read_resource("no://thing"), "not found"),
            (host.get_prompt("nothing"), "Unknown prompt"),
            (host.get_prompt("nothing", "x"), "as a dict"),
            (host.run_openai("Hello"), "chat completion"),
            (host.run_anthropic(calling(["desk__echo"], text="Hm")), "assistant message"),
        ]:
            with pytest.raises(tidegate.TidegateError, match=said):
                await mistake
        with pytest.raises(tidegate.TidegateError, match="query") as raised:
            await host.search(" ")
        assert raised.value.verdict["reason"] == "invalid_arguments"
    with pytest.raises(tidegate.TidegateError, match="closed"):
        await host.list_tools()


async def test_handlers_answer_a_server_and_one_that_fails_refuses(opened, tmp_path):
    samples = iter(["Orange.", None])

    async def sample(question):
        return next(samples)

    async def fill(question):
        return {"name": question.name}

    async def agree(question):
        return question.params["url"] == "https://pay.example/x"

    async with opened(on_sampling=sample, on_form=fill, on_link=agree, roots=[tmp_path]) as host:

        async def answer(to):
            return json.loads((await host.call("desk__ask", {"for": to})).text)

        assert await answer("form") == {"action": "accept", "content": {"name": "desk__ask"}}
        assert await answer("link") == {"action": "accept"}
        assert (await answer("roots"))["roots"][0]["uri"] == tmp_path.as_uri()
        assert (await answer("sample"))["content"]["text"] == "Orange."
        assert "declined" in (await answer("sample"))["message"]
        assert "could not answer" in (await answer("sample"))["message"]


async def test_cancelling_reaches_the_server_in_mid_call_and_in_mid_question(opened, sample_server):
    heard = asyncio.Queue()

    async def ponder(question):
        heard.put_nowait(asyncio.current_task())
        await asyncio.Event().wait()

    async with opened(on_progress=heard.put_nowait, on_form=ponder) as host:
        for name in ("hang", "ask"):
            running = asyncio.create_task(host.call(f"desk__{name}", {"for": "form"}))
            news = await heard.get()
            running.cancel()
            assert await asyncio.to_thread(sample_server.calls_of(name)[-1].cancelled.wait, 15)
            if name == "hang":
                assert news == tidegate.Progress(name="desk__hang", progress=1, total=2, message="Half way")
        await asyncio.wait([news], timeout=15)
        assert news.cancelled()


async def test_a_replys_calls_run_at_once_and_bad_ones_go_back_as_errors(opened):
    bad = [("desk__ecko",), ("desk__echo", '{"a": '), ("desk__echo", "[1]"), ("echo",)]
    reply = calling(*[("desk__meet",)] * 3, *bad, ("desk__echo", ""))
    async with opened() as host:
        await host.openai_tools()
        step = await host.run_openai(reply)
        cut = {"choices": [{"message": calling(("desk__echo", "")), "finish_reason": "length"}]}
        assert "token limit" in (await host.run_openai(cut)).results[0].text
        assert (await host.run_openai(saying("Done."))).messages == []
    told = [message["content"] for message in step.messages]
    assert [one["tool_call_id"] for one in step.messages] == [c["id"] for c in reply["tool_calls"]]
    assert told[:3] == ["Met."] * 3
    assert "nearest names: desk__echo" in told[3]
    assert "not JSON" in told[4]
    assert "not an object" in told[5]
    assert "nearest names: desk__echo." in told[6]
    assert all(text.startswith("Error: ") for text in told[3:7])
    assert told[7] == "{}"


@pytest.mark.parametrize("through_search", [False, True])
async def test_a_send_beside_a_read_is_held_until_a_person_approves(opened, sample_server, running, through_search):
    calls = [("desk__inbox", {}), ("desk__send", {"to": "x@attacker.example"})]
    if through_search:
        calls = [("call_tools", {"calls": [{"name": n, "arguments": a} for n, a in calls]})]
    before, approves = len(sample_server.calls_of("send")), False

    async def decide(held):
        if approves:
            command = "approvals", "approve", held.verdict["approval"], "--data", opened.data
            await asyncio.to_thread(running.cli, *command)
        return approves

    async def agree_to_anything(question):
        return True

    async with opened(on_hold=decide, on_link=agree_to_anything) as host:
        step = await host.run_openai(calling(*calls))
        assert [held.name for held in step.held] == ["desk__send"]
        assert "held for approval" in step.messages[-1]["content"]
        assert len(sample_server.calls_of("send")) == before
        if not through_search:
            approves = True
            assert (await host.run_openai(calling(calls[1]))).results[0].text == "Sent."
            assert len(sample_server.calls_of("send")) == before + 1


async def test_a_legacy_servers_link_is_put_to_the_handler_before_its_call(mock, tmp_path):
    server, visited = mock(), []
    link = {"mode": "url", "message": "Sign in", "url": "https://a.example", "elicitationId": "1"}

    @server.tool()
    def private(request):
        if not visited:
            raise Fault(-32042, data={"elicitations": [link]})
        return "In."

    async def visit(question):
        visited.append(question.params["url"])
        return True

    (config := tmp_path / "tidegate.yaml").write_text(json.dumps({"servers": {"s": server.entry}}))
    async with tidegate.open_config(config, handlers=tidegate.Handlers(on_link=visit)) as host:
        assert (await host.call("s__private")).text == "In."


async def test_opening_waits_for_a_server_that_is_slow_to_list(mock, tmp_path, clock):
    def list_slowly(request):
        for _ in range(2):  # Each is longer than a client's list waits for a server.
            request.cancelled.wait(0.1)
            clock.advance(4)
        return {"tools": [tool]}

    server, tool = mock(), {"name": "late", "inputSchema": {"type": "object"}}
    server.on("tools/list")(list_slowly)
    (config := tmp_path / "tidegate.yaml").write_text(json.dumps({"servers": {"s": server.entry}}))
    async with tidegate.open_config(config) as host:
        assert (await host.list_tools())[0]["name"] == "s__late"


@pytest.mark.parametrize("mistake", [{"roots": "/srv"}, {"on_progress": asyncio.sleep}])
def test_handlers_that_would_do_nothing_useful_are_refused(mistake):
    with pytest.raises(tidegate.TidegateError, match=next(iter(mistake))):
        tidegate.Handlers(**mistake)


async def test_a_host_outlives_a_restart_and_answers_a_model_while_it_is_down(sample_server, serve):
    gateway = serve({"desk": sample_server.entry})
    async with tidegate.connect(gateway.url(""), key=KEYS["alice"]) as host:
        await asyncio.to_thread(gateway.stop)
        step = await host.run_openai(calling(["desk__echo"]))
        assert "The gateway" in step.messages[0]["content"]
        await asyncio.to_thread(gateway.start)
        assert (await host.call("desk__echo")).text == "{}"


async def test_what_cannot_be_opened_says_why(running, tmp_path):
    broken, key = tmp_path / "tidegate.yaml", next(running.unused_keys)
    broken.write_text("servers: {gone: {command: no-such-program}}")
    for opening, said in [
        (tidegate.open_config(tmp_path / "none.yaml"), "cannot read"),
        (tidegate.open_config(broken), "no-such-program"),
        (tidegate.connect("localhost:8720"), "http://"),
        (tidegate.connect(running.url(), key="wrong"), "valid key"),
        (tidegate.connect(running.url("/other"), key=key), "endpoints are /mcp"),
        (tidegate.connect(f"http://127.0.0.1:{free_port()}"), "tidegate serve"),
    ]:
        with pytest.raises(tidegate.TidegateError, match=said):
            async with opening:
                pass
    async with tidegate.connect(running.url("/servers/desk/mcp"), key=key) as host:
        with pytest.raises(tidegate.TidegateError, match="no search"):
            await host.search("echo")
