"""Sampling, elicitation and roots, from a server of either era to a client of either."""

import json
import threading

import pytest

from tests.support.gateway import eventually
from tests.support.harness import LINKS
from tests.support.mock import Fault
from tests.support.questions import EVERYTHING, FORMS, ROOTS, accept, call_answering, form, link, put, respond, sampling
from tests.support.wire import ERAS, LEGACY, MODERN, text_of, verdict_of

each_era = pytest.mark.parametrize("revision", ERAS)
MODERN_LINKS = ["stdio-modern", "http-modern"]
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "Hi."}, "model": "m"}


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name, way in LINKS.items():
        shared_harness.add(name, *way)
    shared_harness.add("muted", "stdio", may_ask=["roots"])
    shared_harness.add("june", "stdio", ["2025-06-18"])
    return shared_harness.start()


def converse(harness, name, revision, handler, answer, capabilities=EVERYTHING, **params):
    harness[name].act = handler
    client = harness.new_client(revision, capabilities)
    return call_answering(client, f"{name}__act", answer, **params) | {"heard": client.heard}


def answer_got(response):
    return json.loads(text_of(response["result"]))


@each_era
@pytest.mark.parametrize("name", LINKS)
def test_a_question_and_its_answer_arrive_whole(harness, name, revision):
    question, asked = form("Größe?"), []
    question["params"] |= {"x-new": [None], "_meta": {"example.com/k": 1}}
    answer = accept(name="é") | {"x-new": 1}
    before = len(harness.acts(name))
    response = converse(
        harness,
        name,
        revision,
        lambda call: put(call, question),
        lambda one: asked.append(one) or answer,
    )
    assert [one["params"] for one in asked] == [question["params"]]
    assert answer_got(response) == answer
    assert len(harness.acts(name)) - before == (2 if name in MODERN_LINKS else 1)


@each_era
def test_a_legacy_tool_asks_again_and_again_and_runs_once(harness, revision):
    def act(request):
        return "".join(json.loads(put(request, form(str(n))))["content"]["name"] for n in range(12))

    before = len(harness.acts("stdio-legacy"))
    response = converse(harness, "stdio-legacy", revision, act, lambda one: accept(name=one["params"]["message"]))
    assert text_of(response["result"]) == "01234567891011"
    assert len(harness.acts("stdio-legacy")) == before + 1


@pytest.mark.parametrize("method", ["prompts/get", "resources/read"])
def test_prompts_and_resources_may_ask_too(own_harness, method):
    mock = own_harness.add("s", prefix="")
    mock.lists["prompts"] = [{"name": "p"}]
    mock.on("prompts/get")(lambda call: {"messages": [], "description": put(call, form())})
    mock.on("resources/read")(lambda call: {"contents": [{"uri": "a:b", "text": put(call, form())}]})
    client = own_harness.start().new_client(MODERN, FORMS)
    params = {"name": "p"} if method == "prompts/get" else {"uri": "a:b"}
    asked = client.result(method, **params)
    params |= {"inputResponses": dict.fromkeys(asked["inputRequests"], accept(name="given"))}
    assert "given" in json.dumps(client.result(method, requestState=asked["requestState"], **params))


@each_era
@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize(
    ("declared", "question", "required"),
    [
        ({}, form(), {"elicitation": {}}),
        (FORMS, link(elicitationId="1"), {"elicitation": {"url": {}}}),
        ({"elicitation": {"url": {}}}, form(), {"elicitation": {"form": {}}}),
        ({"sampling": {}}, sampling(tools=[]), {"sampling": {"tools": {}}}),
    ],
)
def test_what_a_client_has_not_declared_is_never_asked(harness, name, revision, declared, question, required):
    response = converse(harness, name, revision, lambda call: put(call, question), None, declared)
    error = response["error"] if name in MODERN_LINKS else answer_got(response)
    assert error["data"] == {"requiredCapabilities": required}
    assert "has not declared" in error["message"]


def test_a_server_is_told_only_what_the_gateway_can_carry_and_the_config_allows(harness):
    declared = EVERYTHING | {"roots": {"listChanged": True}, "experimental": {"x": {}}}

    def told(name, revision):
        def act(request):
            return json.dumps(request.peer.capabilities)

        return answer_got(converse(harness, name, revision, act, None, declared))

    assert told("stdio-legacy", MODERN) == EVERYTHING
    assert told("muted", LEGACY) == {"roots": {"listChanged": True}}


def test_a_clients_refusal_reaches_a_legacy_server_and_fails_a_modern_ones_call(harness):
    refusal = {"code": -1, "message": "User rejected sampling"}
    legacy, modern = (
        converse(harness, name, LEGACY, lambda call: put(call, sampling()), lambda one: refusal)
        for name in ("http-legacy", "http-modern")
    )
    assert answer_got(legacy) == refusal
    assert "User rejected sampling" in modern["error"]["message"]


@each_era
def test_a_servers_timeout_does_not_run_while_a_person_thinks(own_harness, revision):
    own_harness.add("hasty", "stdio", timeout="10s")
    response = converse(
        own_harness.start(clock=True),
        "hasty",
        revision,
        lambda call: put(call, form()),
        lambda _: own_harness.gateway.advance(25) or accept(),
    )
    assert answer_got(response) == accept()


def test_progress_keeps_rising_across_a_modern_servers_rounds(harness):
    def act(request):
        for step in (1, 2):
            request.progress(step, total=2)
        return put(request, form())

    response = converse(harness, "http-modern", LEGACY, act, lambda _: accept(), _meta={"progressToken": 7})
    steps = [(one["params"]["progress"], one["params"]["total"]) for one in response["heard"]]
    assert steps == [(1, 2), (2, 2), (3, 4), (4, 4)]


def test_a_parked_calls_progress_takes_each_rounds_token(harness):
    harness["stdio-legacy"].act = lambda call: [put(call, form()), call.progress(5)][0]
    client = harness.new_client(MODERN, FORMS)
    asked = client.call("stdio-legacy__act", _meta={"progressToken": "first"})
    client.call(
        "stdio-legacy__act",
        requestState=asked["requestState"],
        inputResponses=dict.fromkeys(asked["inputRequests"], accept()),
        _meta={"progressToken": "second"},
    )
    assert [one["params"] for one in client.heard] == [{"progressToken": "second", "progress": 5}]


def test_a_question_that_its_server_withdraws_is_withdrawn_from_a_session(harness):
    was_asked = threading.Event()

    def act(request):
        request.write({"jsonrpc": "2.0", "id": 1} | form())
        was_asked.wait(10)
        request.notify("notifications/cancelled", requestId=1)
        request.cancelled.wait(0.3)
        return "went on without"

    harness["stdio-legacy"].act = act
    client = harness.new_client(LEGACY, FORMS)
    with client.stream(client.message("tools/call", name="stdio-legacy__act")) as messages:
        question = next(messages)
        was_asked.set()
        withdrawal, response = messages
    assert withdrawal["params"] == {"requestId": question["id"]}
    assert text_of(response["result"]) == "went on without"


def test_cancelling_during_a_question_cancels_the_call_at_its_server(harness):
    harness["stdio-legacy"].act = lambda call: put(call, form())
    client = harness.new_client(LEGACY, FORMS)
    message = client.message("tools/call", name="stdio-legacy__act")
    with client.stream(message) as messages:
        next(messages)
        client.notify("notifications/cancelled", requestId=message["id"])
        eventually(harness.acts("stdio-legacy")[-1].cancelled.is_set)


def test_a_client_that_takes_only_json_is_asked_on_its_sessions_stream_or_not_at_all(harness):
    harness["http-legacy"].act = lambda call: put(call, form())
    client, results = harness.new_client(LEGACY, FORMS), []

    def call():
        results.append(client.call("http-legacy__act", headers={"accept": "application/json"}))

    call()
    with client.stream() as news:
        calling = threading.Thread(target=call)
        calling.start()
        respond(client, next(one for one in news if "id" in one), accept())
        calling.join()
    assert "no stream open" in text_of(results[0])
    assert json.loads(text_of(results[1])) == accept()


@each_era
@pytest.mark.parametrize("has_questions", [True, False])
def test_a_server_that_asks_for_ever_is_cut_off(own_harness, revision, has_questions):
    more = {"inputRequests": {"it": ROOTS}} if has_questions else {"requestState": "again"}
    own_harness.add("s", "stdio", [MODERN])
    own_harness.start()
    response = converse(
        own_harness,
        "s",
        revision,
        lambda _: {"resultType": "input_required"} | more,
        lambda _: {"roots": []},
    )
    assert verdict_of(response["result"])["reason"] == "server_failed"
    assert len(own_harness.acts("s")) == 256


@pytest.mark.parametrize(
    "spoilt",
    [
        {},
        {"inputRequests": ["x"]},
        {"inputRequests": {"a": {"method": "ping"}}},
        {"requestState": 5},
    ],
)
def test_a_malformed_request_for_input_fails_the_call(harness, spoilt):
    response = converse(harness, "http-modern", LEGACY, lambda _: {"resultType": "input_required"} | spoilt, None)
    assert "malformed" in text_of(response["result"])


def test_a_link_has_an_id_in_every_revision(harness):
    asked = []
    for name, revision, question in [
        ("http-modern", LEGACY, link()),
        ("http-modern", MODERN, link()),
        ("http-legacy", MODERN, link(elicitationId="theirs")),
    ]:
        converse(
            harness,
            name,
            revision,
            lambda call, it=question: put(call, it),
            lambda one: asked.append(one) or accept(),
        )
    assert [bool(one["params"].get("elicitationId")) for one in asked] == [True, True, True]


def needs_a_visit(visited):
    def act(request):
        if not visited:
            raise Fault(-32042, "Sign in first", {"elicitations": [link(elicitationId="e")["params"]]})
        return "done"

    return act


@pytest.mark.parametrize(("action", "said"), [("accept", "done"), ("decline", "declined")])
def test_a_link_that_a_legacy_server_requires_is_a_round_for_a_stateless_client(harness, action, said):
    visited = []
    response = converse(
        harness,
        "http-legacy",
        MODERN,
        needs_a_visit(visited),
        lambda one: visited.append(one) or {"action": action},
    )
    assert [one["params"] for one in visited] == [link(elicitationId="e")["params"]]
    assert said in text_of(response["result"])


def test_a_session_gets_that_error_itself_and_then_word_that_the_visit_is_done(harness):
    harness["stdio-legacy"].act = needs_a_visit([])
    client = harness.new_client(LEGACY, EVERYTHING)
    with client.stream() as news:
        assert client.error("tools/call", name="stdio-legacy__act")["code"] == -32042
        for link_id in ("never issued", "e"):
            harness["stdio-legacy"].announce("notifications/elicitation/complete", elicitationId=link_id)
        assert next(news)["params"] == {"elicitationId": "e"}


def test_newer_forms_and_messages_are_respelt_for_an_older_client(harness):
    titled = {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]}
    several = {"type": "array", "items": {"type": "string", "enum": ["a"]}}
    blocks = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    asked = []

    def act(request):
        return put(request, form(size=titled, extras=several)) + put(request, sampling(*blocks))

    converse(harness, "http-legacy", "2025-06-18", act, lambda one: asked.append(one["params"]) or accept())
    assert asked[0]["requestedSchema"]["properties"] == {
        "size": {"type": "string", "enum": ["s"], "enumNames": ["Small"]}
    }
    assert [message["content"] for message in asked[1]["messages"]] == blocks


def test_an_answer_of_several_blocks_is_joined_for_an_older_server(harness):
    answer = SAMPLED | {"content": [SAMPLED["content"]] * 2}
    response = converse(harness, "june", MODERN, lambda call: put(call, sampling()), lambda _: answer)
    assert answer_got(response)["content"] == {"type": "text", "text": "Hi.\nHi."}


@each_era
def test_a_question_outlasts_another_call_that_it_was_taken_for(own_harness, revision):
    mock, other_began, was_asked = own_harness.add("s", "stdio"), threading.Event(), threading.Event()
    mock.tool("other")(lambda call: other_began.set() or str(was_asked.wait(10)))
    client, was_answered = own_harness.start(clock=True).new_client(revision, EVERYTHING), threading.Event()

    def act(request):
        own_harness.gateway.advance(1)
        other.start()
        other_began.wait(10)
        return put(request, form())

    def dither(question):
        was_asked.set()
        was_answered.wait(10)
        return accept(name="too late")

    other = threading.Thread(target=call_answering, args=[client, "s__other", dither])
    response = converse(own_harness, "s", revision, act, lambda _: was_answered.set() or accept(name="in time"))
    other.join()
    assert answer_got(response) == accept(name="in time")
