"""What a stateless client holds between two rounds."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually
from tests.support.questions import FORMS, accept, form, put
from tests.support.wire import LEGACY, MODERN, text_of, verdict_of

ARGUMENTS = {"to": "a", "n": 1}
each_server = pytest.mark.parametrize("name", ["legacy", "modern"])


def add_servers(harness):
    harness.add("legacy", "stdio").act = lambda call: put(call, form())

    def with_state(call):
        outcome = put(call, form())
        if isinstance(outcome, dict):
            return outcome | {"requestState": "the server's own"}
        return outcome + call.params["requestState"]

    harness.add("modern", "http", [MODERN]).act = with_state
    return harness


@pytest.fixture(scope="module")
def harness(shared_harness):
    return add_servers(shared_harness).start()


def begin(client, name):
    """The params of the next round."""
    asked = client.call(f"{name}__act", ARGUMENTS)
    answers = dict.fromkeys(asked["inputRequests"], accept(name="mine"))
    more = {"inputResponses": answers, "requestState": asked["requestState"]}
    return {"name": f"{name}__act", "arguments": ARGUMENTS} | more


@each_server
def test_no_change_to_the_state_the_request_or_the_caller_gets_through(harness, name):
    alice = harness.new_client(MODERN, FORMS)
    retry = begin(alice, name)
    state, calls = retry["requestState"], len(harness[name].received())
    flipped = state[:20] + ("A" if state[20] != "A" else "B") + state[21:]
    changes = [{"requestState": bad} for bad in (flipped, state + "!", state[:-1], "", "é", 5, {})]
    changes += [{"arguments": ARGUMENTS | {"to": "b"}}, {"name": f"{name}__who"}]
    attempts = [(alice, retry | change) for change in changes]
    attempts += [(harness.new_client(MODERN, FORMS, user=who), retry) for who in ("bob", "alice-other-app")]
    attempts.append((harness.new_client(MODERN, FORMS, path=f"/servers/{name}/mcp"), retry))
    for client, params in attempts:
        assert client.error("tools/call", **params)["code"] == -32602
    assert len(harness[name].received()) == calls
    reordered = retry | {"arguments": dict(reversed(ARGUMENTS.items()))}
    assert "mine" in text_of(alice.result("tools/call", **reordered))


def test_a_servers_own_state_is_hidden_from_the_client_and_comes_back_to_it(harness):
    client = harness.new_client(MODERN, FORMS)
    retry = begin(client, "modern")
    assert b"server's own" not in base64.urlsafe_b64decode(retry["requestState"] + "==")
    assert text_of(client.result("tools/call", **retry)).endswith("the server's own")


def test_a_session_cannot_pass_a_state_of_its_own_to_a_server(harness):
    harness.new_client(LEGACY).call("modern__who", requestState="forged", inputResponses={"it": {}})
    assert not {"requestState", "inputResponses"} & harness["modern"].received()[-1].params.keys()


def test_a_parked_call_is_resumed_once_however_many_try_at_once(harness):
    retry, calls = begin(harness.new_client(MODERN, FORMS), "legacy"), len(harness.acts("legacy"))
    clients = [harness.new_client(MODERN, FORMS) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda client: client.request("tools/call", **retry), clients))
    assert sum("result" in response for response in responses) == 1
    assert len(harness.acts("legacy")) == calls


def test_a_missing_answer_is_asked_for_again_and_answers_alone_start_nothing(harness):
    client = harness.new_client(MODERN, FORMS)
    retry, calls = begin(client, "legacy"), len(harness.acts("legacy"))
    again = client.result("tools/call", **retry | {"inputResponses": {"other": accept()}})
    assert again["inputRequests"].keys() == retry["inputResponses"].keys()
    assert client.error("tools/call", **retry | {"inputResponses": {"q1": 5}})["code"] == -32602
    assert client.error("tools/call", **retry | {"requestState": None})["code"] == -32602
    done = client.result("tools/call", **retry | {"requestState": again["requestState"]})
    assert json.loads(text_of(done)) == accept(name="mine")
    assert len(harness.acts("legacy")) == calls


def test_a_client_that_stays_away_leaves_nothing_running_and_its_state_expires(own_harness):
    harness = add_servers(own_harness).start(limits={"input_timeout": "300ms"}, clock=True)
    client = harness.new_client(MODERN, FORMS)
    retries = [begin(client, name) for name in ("modern", "legacy")]
    harness.gateway.advance(1)
    eventually(harness.acts("legacy")[-1].cancelled.is_set)
    for retry in retries:
        assert "expired" in client.error("tools/call", **retry)["message"]
    session = harness.new_client(LEGACY, FORMS)
    for name in ("modern", "legacy"):
        assert "not answered within" in session.error("tools/call", name=f"{name}__act")["message"]
    eventually(harness.acts("legacy")[-1].cancelled.is_set)


def test_parked_calls_are_bounded_for_each_principal(own_harness):
    harness = add_servers(own_harness).start()
    alice = harness.new_client(MODERN, FORMS)
    first, *_ = [begin(alice, "legacy") for _ in range(256)]
    assert verdict_of(alice.call("legacy__act"))["reason"] == "too_many_calls"
    eventually(harness.acts("legacy")[-1].cancelled.is_set)
    begin(harness.new_client(MODERN, FORMS, user="bob"), "legacy")
    assert "mine" in text_of(alice.result("tools/call", **first))


def test_a_modern_servers_rounds_outlast_a_restart_and_a_parked_call_says_that_it_is_over(own_harness):
    harness = add_servers(own_harness).start()
    modern, legacy = (begin(harness.new_client(MODERN, FORMS), name) for name in ("modern", "legacy"))
    harness.gateway.stop()
    harness.gateway.start()
    client = harness.new_client(MODERN, FORMS)
    assert "mine" in text_of(client.result("tools/call", **modern))
    assert "may have run" in client.error("tools/call", **legacy)["message"]
    assert (harness.gateway.data / "secret").stat().st_mode & 0o077 == 0
