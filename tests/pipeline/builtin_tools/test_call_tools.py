"""`call_tools`: each inner call is judged as a direct one, and all run at once."""

import json
import threading
from functools import partial

import pytest

from tests.support.form_browser import Form, FormBrowser
from tests.support.gateway import eventually
from tests.support.guarded_gateway import GuardedGateway
from tests.support.harness import hang
from tests.support.mock import Fault
from tests.support.questions import EVERYTHING, accept, call_answering, form, put, respond, sampling
from tests.support.wire import ERAS, LEGACY, MODERN, text_of, verdict_of

STRANGER = {"to": "x@evil.example"}
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "Hi."}, "model": "m"}


@pytest.fixture(scope="module")
def guarded(shared_harness):
    guarded, harness = GuardedGateway(shared_harness, users=40), shared_harness
    harness.add("old", "stdio", reads=[], effect="read", tools={"who": {"rate": "2/minute"}})
    harness.add("new", revisions=[MODERN], reads=[], effect="read")
    access = [{"allow": "*", "to": "*"}, {"deny": "desk__vault", "to": "*"}]
    access.append({"deny": "desk__tidegate*", "to": "*"})
    return guarded.start(access=access, limits={"max_output": "20kB"})


def batch(*calls):
    named = (one if type(one) is tuple else (one, {}) for one in calls)
    return {"calls": [{"name": name, "arguments": arguments} for name, arguments in named]}


def agent_of(guarded, **options):
    return guarded.agent(path="/search/mcp", **options)


def results(agent, *calls):
    return agent.call("call_tools", batch(*calls))["structuredContent"]["results"]


def reasons(agent, *calls):
    return [verdict_of(one)["reason"] if one["isError"] else None for one in results(agent, *calls)]


@pytest.mark.parametrize("name", ["old", "new"])
def test_calls_run_at_once_and_come_back_in_order(guarded, name):
    together = threading.Barrier(15, timeout=20)
    guarded.harness[name].act = lambda request: (together.wait(), str(request.arguments["n"]))[1]
    answers = results(agent_of(guarded), *((f"{name}__act", {"n": n}) for n in range(15)))
    assert [text_of(one) for one in answers] == [str(n) for n in range(15)]


def test_one_bad_call_costs_only_itself(guarded):
    def fail(request):
        raise Fault(-32602, "No such thing.")

    guarded.harness["new"].act = fail
    calls = batch("desk__vault", "desk__vaulT", "call_tools", "new__act", ("desk__clock", "{}"))
    calls["calls"] += [7, {"name": "desk__edit", "args": {}}, {"name": "desk__clock"}]
    before, result = len(guarded.server.received()), agent_of(guarded).call("call_tools", calls)
    answers = result["structuredContent"]["results"]
    assert [one["isError"] for one in answers] == [True] * 7 + [False] and "isError" not in result
    assert json.dumps(answers[0]).lower() == json.dumps(answers[1]).lower()
    assert "by itself" in text_of(answers[2])
    assert "No such thing." in text_of(answers[3]) and len(guarded.server.received()) == before + 1


@pytest.mark.parametrize("arguments", [None, {"calls": []}, {"calls": "x"}, batch(*["desk__clock"] * 101)])
def test_a_bad_batch_makes_no_call(guarded, arguments):
    before, result = len(guarded.server.received()), agent_of(guarded).call("call_tools", arguments)
    assert verdict_of(result)["reason"] == "invalid_arguments"
    assert len(guarded.server.received()) == before


def test_batching_a_read_with_a_send_gains_nothing(guarded):
    send, before = ("desk__send", STRANGER), len(guarded.server.received())
    assert reasons(agent_of(guarded), "desk__inbox", send) == [None, "untrusted_destination"]
    # Neither a server that is slow to start nor a call that fails at once lets the send overtake.
    guarded.harness["old"].act = lambda request: "ok"
    late = results(agent_of(guarded), "old__act", "desk__inbox", "nothing", "desk__edit")
    assert verdict_of(late[3])["reason"] == "tainted_change"
    assert [one.params["name"] for one in guarded.server.received()[before:]] == ["inbox", "inbox"]
    # What was written before anything was read passes, as it would alone.
    assert reasons(agent := agent_of(guarded), send, "desk__inbox") == [None, None]
    assert reasons(agent, send) == ["untrusted_destination"]


def test_an_approval_is_spent_once_wherever_it_was_asked_for(guarded):
    agent, send = agent_of(guarded), ("desk__send", STRANGER)
    results(agent, "desk__inbox")
    held = agent.call("call_tools", batch(send))
    assert held["isError"]
    guarded.run("approvals", "approve", verdict_of(held)["approval"])
    assert reasons(agent, send, send) == [None, "untrusted_destination"]


def test_rates_and_the_audit_count_each_inner_call(guarded):
    agent = agent_of(guarded)
    assert reasons(agent, *["old__who"] * 3) == [None, None, "rate_limited"]
    records = eventually(lambda: (all_ := guarded.gateway.audit("--user", agent.user))[6:] and all_)
    begun = [one for one in records if one["event"] != "outcome"]
    assert [one["tool"] for one in begun] == ["call_tools", *["old__who"] * 3]
    assert all(begun[0]["call_id"] in json.dumps(one) for one in begun)


@pytest.mark.parametrize("revision", ERAS)
def test_questions_reach_the_client_while_other_calls_go_on(guarded, revision):
    harness, answered = guarded.harness, threading.Event()
    harness["old"].act = lambda request: put(request, sampling())
    harness["new"].act = lambda r: str(answered.wait(20)) if r.arguments else put(r, form())

    def answer(question):
        answered.set()
        return accept(name="Ada") if question["method"] == "elicitation/create" else SAMPLED

    agent, before = (
        agent_of(guarded, revision=revision, capabilities=EVERYTHING),
        len(harness.acts("new")),
    )
    calls = batch("old__act", "new__act", ("new__act", {"waits": True}))
    result = call_answering(agent, "call_tools", answer, calls)["result"]
    texts = [text_of(one) for one in result["structuredContent"]["results"]]
    assert "Hi." in texts[0] and "Ada" in texts[1] and texts[2] == "True"
    assert len(harness.acts("new")) == before + 3


def test_a_held_call_carries_on_once_it_is_approved_on_its_page(guarded):
    agent = agent_of(guarded, capabilities=EVERYTHING)
    form_browser = FormBrowser(agent.user).sign_in_by_link(guarded.gateway)

    def approve(question):
        url = question["params"]["url"]
        form_browser.post(url, data={"csrf": Form(form_browser.get(url)).fields["csrf"], "do": "once"})
        return accept()

    result = call_answering(agent, "call_tools", approve, batch("desk__inbox", "desk__edit"))["result"]
    assert [one["isError"] for one in result["structuredContent"]["results"]] == [False, False]
    outer, *inner = (one for one in guarded.gateway.audit("--user", agent.user) if one["event"] == "call")
    assert {one["tool"]: one["detail"].get("batch") for one in inner if one["tool"] != "call_tools"} == dict.fromkeys(
        ("desk__inbox", "desk__edit"), outer["call_id"]
    )


def test_a_call_that_came_back_from_its_page_is_withheld_if_blocked(guarded):
    guarded.harness["new"].act = lambda request: put(request, form())
    agent = agent_of(guarded, revision=LEGACY, capabilities=EVERYTHING)
    before, forms = len(guarded.server.received()), []
    calls = batch(("desk__purge", {"say": "the plans"}), "new__act")
    with agent.stream(agent.message("tools/call", name="call_tools", arguments=calls)) as heard:
        for question in (next(heard), next(heard)):
            if url := question["params"].get("url"):
                guarded.run("approvals", "approve", url.rpartition("/")[2])
                respond(agent, question, accept())
            else:
                forms.append(question)
        eventually(lambda: guarded.server.received()[before:])
        guarded.run("block", "tool", "desk__purge")
        eventually(lambda: "desk__purge" not in guarded.agent(user=agent.user).tools())
        respond(agent, forms[0], accept(name="Ada"))
        *_, response = heard
    guarded.run("unblock", "tool", "desk__purge")
    assert verdict_of(response["result"]["structuredContent"]["results"][0])["reason"] == "blocked"


def test_a_result_that_waited_taints_again_and_is_withheld_if_blocked(guarded):
    guarded.harness["new"].act = lambda request: put(request, form())
    agent = agent_of(guarded, capabilities=EVERYTHING)

    def meanwhile(question):
        eventually(lambda: len(guarded.gateway.audit("--user", agent.user, "--event", "outcome")) > 3)
        guarded.run("taint", "clear", "--user", agent.user)
        guarded.run("block", "tool", "desk__files")
        eventually(lambda: "desk__files" not in guarded.agent(user=agent.user).tools())
        return accept(name="Ada")

    calls = batch("desk__inbox", ("desk__files", {"say": "the plans"}), "new__act")
    result = call_answering(agent, "call_tools", meanwhile, calls)["result"]
    guarded.run("unblock", "tool", "desk__files")
    assert (
        "the plans" not in json.dumps(result)
        and guarded.reason(guarded.agent(user=agent.user), "edit") == "tainted_change"
    )


def test_cancelling_the_batch_cancels_each_call(guarded):
    mock, agent = guarded.harness["old"], agent_of(guarded, revision=LEGACY)
    mock.act, before = hang, len(guarded.harness.acts("old"))
    message = agent.message("tools/call", name="call_tools", arguments=batch("old__act", "old__act"))
    (calling := threading.Thread(target=agent.post, args=[message])).start()
    running = eventually(lambda: len(acts := guarded.harness.acts("old")[before:]) == 2 and acts)
    params = {"requestId": message["id"]}
    agent.post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})
    assert all(one.cancelled.wait(15) for one in running)
    calling.join()


def test_a_batch_can_be_cancelled_while_its_calls_wait_for_their_turns(guarded, monkeypatch):
    mock, agent, begun = guarded.harness["old"], agent_of(guarded, revision=LEGACY), threading.Event()
    monkeypatch.setitem(mock.handlers, "initialize", lambda request: begun.set() or hang(request))
    calls = batch("old__act", "nothing", "desk__clock")
    message = agent.message("tools/call", name="call_tools", arguments=calls)
    (calling := threading.Thread(target=agent.post, args=[message])).start()
    assert begun.wait(15)
    agent.notify("notifications/cancelled", requestId=message["id"])
    calling.join()
    ended = partial(guarded.gateway.audit, "--user", agent.user, "--event", "outcome")
    assert [(one["tool"], one["outcome"]) for one in eventually(ended)] == [("call_tools", "cancelled")]


def test_progress_of_the_calls_adds_up(guarded):
    def report(request):
        request.progress(1, total=2, message="Half.")
        return "ok"

    guarded.harness["new"].act, agent = report, agent_of(guarded)
    params = {"name": "call_tools", "arguments": batch("new__act", "new__act")}
    message = agent.message("tools/call", **params, _meta={"progressToken": "t"})
    with agent.stream(message) as events:
        told = [one["params"] for one in events if "params" in one]
    assert [one["progress"] for one in told] == [0.5, 1, 1.5]
    assert told[0] == {"progress": 0.5, "total": 2, "message": "Half.", "progressToken": "t"}


def test_large_results_share_the_cap_and_can_be_read_to_their_end(guarded):
    agent, texts = agent_of(guarded), ["short", '"é"\n' * 4_000, "b" * 50_000, "c" * 9_000]
    result = agent.call("call_tools", batch(*(("desk__clock", {"say": text}) for text in texts)))
    shown = "".join(one["text"] for one in result["content"])
    assert 15_000 < len(shown.encode()) < 20_000
    for page, text in zip(result["structuredContent"]["results"], texts, strict=True):
        whole = ""
        while "tidegate__read_more" in (note := page["content"][-1]["text"]):
            whole += "".join(one["text"] for one in page["content"][:-1])
            assert f" {len(text.encode()) - len(whole.encode())} more bytes" in note
            more = "tidegate__read_more", json.loads(note[note.index("{") : -2])
            page = agent.call(*more) if text is texts[1] else results(agent, more)[0]
        assert whole + text_of(page) == text


def test_an_image_stays_an_image(guarded):
    image = {"type": "image", "mimeType": "image/gif", "data": "R0lGODlh"}
    guarded.harness["new"].act = lambda request: {"content": [image], "_meta": {"ui": "for the app"}}
    result = agent_of(guarded).call("call_tools", batch("new__act"))
    assert result["content"][1] == image and "index 1" in str(result["structuredContent"])
    assert "for the app" not in str(result)


def test_a_field_that_a_block_does_not_need_costs_no_result(guarded):
    block = {"type": "text", "text": "ok", "resource": None}
    guarded.harness["new"].act = lambda request: {"content": [block]}
    assert results(agent_of(guarded), "new__act")[0]["content"] == [block]


def test_errors_keep_to_the_cap_too_and_can_be_read_to_their_end(guarded):
    def fail(request):
        raise Fault(-32000, "é" * 5_000, {"trace": "x" * 1_000})

    guarded.harness["old"].act, agent = fail, agent_of(guarded)
    result = agent.call("call_tools", batch(*["old__act"] * 10))
    entries = result["structuredContent"]["results"]
    assert len(text_of(result).encode()) < 20_000
    assert len(json.dumps(entries, ensure_ascii=False).encode()) < 20_000
    assert {one["error"]["code"] for one in entries} == {-32000}
    cursor = entries[0]["_meta"]["tidegate/truncated"]["cursor"]
    rest = text_of(agent.call("tidegate__read_more", {"cursor": cursor}))
    assert entries[0]["content"][0]["text"] + rest == "é" * 5_000 + f'{{"trace":"{"x" * 1_000}"}}'
    assert results(agent, "old__act")[0]["error"]["message"] == "é" * 5_000


def test_a_question_that_nobody_answers_costs_only_its_call(own_harness):
    for name, revision in (("old", LEGACY), ("new", MODERN)):
        own_harness.add(name, revisions=[revision]).act = lambda request: put(request, form())
    own_harness.start(limits={"input_timeout": "2s"})
    agent = own_harness.new_client(LEGACY, EVERYTHING, path="/search/mcp")
    answers = results(agent, "old__act", "new__act", "new__who")
    assert ["not answered" in text_of(one) for one in answers] == [True, True, False]
    assert own_harness.acts("old")[0].cancelled.wait(15)
