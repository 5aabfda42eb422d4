"""Several people on one server: each is asked only their own questions."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.harness import LINKS
from tests.support.questions import FORMS, accept, call_answering, form, put
from tests.support.wire import ERAS, LEGACY, MODERN, text_of


def ask_by_name(request):
    time.sleep(request.arguments.get("after", 0))
    return put(request, form(request.arguments["user"]))


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name, way in LINKS.items():
        shared_harness.add(name, *way, isolation="shared").act = ask_by_name
    for name in ("calm", "haunted"):
        shared_harness.add(name, "stdio", isolation="shared").act = ask_by_name
    return shared_harness.start()


def asks_and_answers(harness, name, revision, user, think=lambda: None, **arguments):
    asked = []

    def answer(question):
        asked.append(question["params"]["message"])
        think()
        return accept(name=user)

    client = harness.new_client(revision, FORMS, user=user)
    response = call_answering(client, f"{name}__act", answer, {"user": user} | arguments)
    return asked, json.loads(text_of(response["result"]))["content"]["name"]


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("name", LINKS)
def test_people_who_are_asked_at_the_same_moment_each_see_their_own(harness, name, revision):
    everyone_is_asked = threading.Barrier(len(KEYS), timeout=30)
    delays = dict(zip(KEYS, (0.2, 0.1, 0), strict=True))
    with ThreadPoolExecutor(len(KEYS)) as pool:
        outcomes = pool.map(
            lambda user: asks_and_answers(harness, name, revision, user, everyone_is_asked.wait, after=delays[user]),
            KEYS,
        )
        assert list(outcomes) == [([user], user) for user in KEYS]


def test_people_who_answer_promptly_take_turns_on_the_one_process(harness):
    users = list(KEYS) * 5
    with ThreadPoolExecutor(len(users)) as pool:
        outcomes = pool.map(lambda user: asks_and_answers(harness, "calm", MODERN, user), users)
        # Which of one key's parallel calls a question goes with is a guess. Whose it is, is not.
        for user, (asked, answered_by) in zip(users, outcomes, strict=True):
            assert {*asked, answered_by} == {user}
    assert len({call.peer for call in harness.acts("calm")}) == 1


def test_the_late_question_of_a_cancelled_call_never_reaches_the_next_person(harness):
    bob_began, was_asked = threading.Event(), threading.Event()

    def ask_late(request):
        bob_began.wait(30)
        try:
            return ask_by_name(request)
        finally:
            was_asked.set()

    harness["haunted"].act = ask_late
    alice = harness.new_client(LEGACY, FORMS)
    message = alice.message("tools/call", name="haunted__act", arguments={"user": "alice"})
    with ThreadPoolExecutor() as pool:
        pool.submit(alice.post, message)
        eventually(lambda: harness.acts("haunted"))
        alice.notify("notifications/cancelled", requestId=message["id"])
    bob, asked = harness.new_client(LEGACY, FORMS, user="bob"), []
    harness["haunted"].act = lambda request: bob_began.set() or (was_asked.wait(30) and "done")
    response = call_answering(bob, "haunted__act", lambda one: asked.append(one) or accept())
    assert (text_of(response["result"]), asked) == ("done", [])
    harness["haunted"].act = ask_by_name
    assert asks_and_answers(harness, "haunted", LEGACY, "bob") == (["bob"], "bob")


def test_a_shared_process_tells_nobody_a_log_line_that_could_be_anybodys(harness):
    both_are_running = threading.Barrier(2, timeout=10)

    def act(request):
        both_are_running.wait()
        request.notify("notifications/message", level="error", data="private")
        both_are_running.wait()
        return "done"

    harness["calm"].act = act
    clients = [harness.new_client(LEGACY, user=user) for user in ("alice", "bob")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda client: client.call("calm__act"), clients))
    assert [client.heard for client in clients] == [[], []]
