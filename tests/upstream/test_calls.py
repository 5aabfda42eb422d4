"""Progress, time limits and cancellation, on each transport and in each era."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.harness import LINKS, answer_to, hang, outcome
from tests.support.mock import NO_ANSWER
from tests.support.wire import ERAS, LEGACY, MODERN, WireClient, text_of

each_link = pytest.mark.parametrize("name", LINKS)


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name, link in LINKS.items():
        shared_harness.add(name, *link, isolation="shared")
        shared_harness.add(f"hasty-{name}", *link, timeout="200ms")
    shared_harness.add("capped", timeout="500ms", max_timeout="1200ms")
    return shared_harness.start()


def report_and_hang(request):
    request.progress(1)
    return hang(request)


@each_link
def test_progress_comes_under_the_callers_token_and_never_after_the_result(harness, name):
    def act(request):
        request.progress(1, total=2, message="half")
        request.write(answer_to(request, "done"))
        request.progress(2, total=2)
        return NO_ANSWER

    assert text_of(harness.act(name, act, _meta={"progressToken": "mine"})) == "done"
    assert [heard["params"] for heard in harness.client().heard] == [
        {"progressToken": "mine", "progress": 1, "total": 2, "message": "half"}
    ]
    assert harness.acts(name)[-1].meta["progressToken"] != "mine"


def test_malformed_progress_is_mended_or_dropped(harness):
    def act(request):
        request.progress("soon")
        request.progress(10**400)
        request.notify("notifications/progress", progressToken=[], progress=1)
        request.progress(1, total=None, message=None)
        request.progress(2, total="ten", message=5, _meta="x")
        return "done"

    harness.act("stdio-legacy", act, _meta={"progressToken": 7})
    assert [heard["params"] for heard in harness.client().heard] == [
        {"progressToken": 7, "progress": 1},
        {"progressToken": 7, "progress": 2},
    ]


@each_link
def test_callers_with_the_same_id_and_token_each_get_their_own(harness, name):
    before = len(harness.acts(name))

    def act(request):
        eventually(lambda: len(harness.acts(name)) == before + len(KEYS))
        request.progress(1, message=request.arguments["user"])
        return request.arguments["user"]

    def call(user):
        with WireClient(harness.gateway, user=user) as client:
            result = client.call(f"{name}__act", {"user": user}, _meta={"progressToken": 7})
            return text_of(result), [heard["params"]["message"] for heard in client.heard]

    harness[name].act = act
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(call, KEYS)) == [(user, [user]) for user in KEYS]


@each_link
def test_a_silent_call_times_out_is_cancelled_and_is_not_repeated(harness, name):
    name = f"hasty-{name}"
    assert outcome(harness.act(name, hang)) == ("server_timeout", True)
    harness.await_answer(name)
    (call,) = harness.acts(name)
    assert call.cancelled.wait(15)


def test_progress_keeps_a_call_alive_until_the_ceiling_though_nobody_asked_for_it(harness):
    def act(request):
        while not request.cancelled.wait(0.05):
            request.progress(time.monotonic())
        return NO_ANSWER

    result = harness.act("capped", act)
    assert outcome(result) == ("server_timeout", True)
    assert "did not finish within 1.2 s" in text_of(result)
    assert harness.client().heard == []
    assert harness.acts("capped")[0].cancelled.wait(15)


def test_an_answer_that_comes_too_late_reaches_nobody(harness):
    name = "hasty-stdio-legacy"
    harness.act(name, hang)
    late = answer_to(harness.acts(name)[-1], "late")
    assert text_of(harness.act(name, lambda request: request.write(late) or "mine")) == "mine"


@each_link
@pytest.mark.parametrize("revision", ERAS)
def test_cancelling_ends_that_call_at_the_server_and_no_other(harness, name, revision):
    harness[name].act = report_and_hang
    with WireClient(harness.gateway, revision, user="bob") as bob:
        alice = harness.client(revision)
        message = bob.message("tools/call", name=f"{name}__act", _meta={"progressToken": 1})
        with alice.stream(message) as kept:
            next(kept)
            with bob.stream(message) as dropped:
                next(dropped)
                if revision == LEGACY:
                    bob.notify("notifications/cancelled", requestId=message["id"])
            alices, bobs = harness.acts(name)[-2:]
            assert bobs.cancelled.wait(15)
            assert not alices.cancelled.is_set()
            alices.write(answer_to(alices, "done"))
            assert text_of(next(kept)["result"]) == "done"
    if name == "http-modern":
        assert not harness[name].received("notifications/cancelled")


def test_a_legacy_client_that_hangs_up_has_not_cancelled(harness):
    harness["stdio-legacy"].act = report_and_hang
    client = harness.client(LEGACY)
    message = client.message("tools/call", name="stdio-legacy__act", _meta={"progressToken": 1})
    with client.stream(message) as messages:
        next(messages)
    call = harness.acts("stdio-legacy")[-1]
    assert not call.cancelled.wait(0.2)
    call.write(answer_to(call, "to nobody"))
    assert harness.who("stdio-legacy", revision=LEGACY) == call.peer.id


@pytest.mark.parametrize("name", ["stdio-legacy", "http-legacy", "sse"])
def test_a_servers_ping_is_answered_and_an_unknown_request_refused(harness, name):
    def act(request):
        return f"{request.ask('ping')['result']} {request.ask('made/up')['error']['code']}"

    assert text_of(harness.act(name, act)) == "{} -32601"


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
@pytest.mark.parametrize("name", ["http-legacy", "http-modern", "sse"])
def test_the_callers_credentials_never_reach_a_server(harness, name, revision):
    headers = {"cookie": "private=1", "x-private": "1"}
    client = harness.client(revision)
    assert "result" in client.request("tools/call", headers, name=f"{name}__who")
    assert not {"authorization", *headers} & harness[name].received()[-1].headers.keys()
