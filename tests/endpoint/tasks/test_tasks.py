"""Tasks of either form at the client, with either form or none at the server."""

import json
import threading
import time

import pytest

from tests.support.gateway import eventually
from tests.support.harness import LINKS
from tests.support.mock import Fault
from tests.support.mock.tasks import EXTENSION, Tasks
from tests.support.questions import FORMS, accept, call_answering, form, request_answering
from tests.support.wire import ERAS, LEGACY, MODERN, text_of

SERVERS = ["stdio-legacy", "stdio-modern", "http-legacy", "http-modern"]
WITH_TASKS = FORMS | {"extensions": {EXTENSION: {}}}
RELATED = "io.modelcontextprotocol/related-task"
each_pair = pytest.mark.parametrize(("revision", "name"), [(revision, name) for revision in ERAS for name in SERVERS])


@pytest.fixture(scope="module")
def harness(shared_harness):
    for name in SERVERS:
        mock = shared_harness.add(name, *LINKS[name])
        mock.tasks = Tasks(mock)
        mock.tasks.tool("job", required=True)(lambda task, mock=mock: mock.job(task))
    return shared_harness.start()


class Owner:
    """A client that uses the tasks of its own revision."""

    def __init__(self, harness, revision, **options):
        self.harness, self.is_modern = harness, revision == MODERN
        self.client = harness.new_client(revision, WITH_TASKS, **options)

    def begin(self, name, job, ttl=60_000):
        self.harness[name].job, self.harness[name].tasks.ttl = job, ttl
        created = self.client.call(f"{name}__job", **{} if self.is_modern else {"task": {"ttl": ttl}})
        return created.get("task", created)["taskId"]

    def get(self, task_id):
        return self.client.result("tasks/get", taskId=task_id)

    def await_status(self, task_id, status):
        return eventually(lambda: (task := self.get(task_id))["status"] == status and task)

    def outcome(self, task_id, answer=None):
        if not self.is_modern:
            message = self.client.message("tasks/result", taskId=task_id)
            return request_answering(self.client, message, answer)
        while (task := self.get(task_id))["status"] in ("working", "input_required"):
            for key, question in task.get("inputRequests", {}).items():
                answers = {key: answer(question)}
                self.client.result("tasks/update", taskId=task_id, inputResponses=answers)
            time.sleep(0.01)
        return task


@each_pair
def test_a_task_has_the_gateways_id_shows_its_state_and_ends_in_a_checked_result(harness, revision, name):
    release = threading.Event()

    def job(task):
        task.set(message="half way")
        release.wait(30)
        link = {"type": "resource_link", "uri": "a:b", "name": "b"}
        return {"content": [link], "_meta": {"tidegate/verdict": "forged"}}

    owner = Owner(harness, revision)
    task_id = owner.begin(name, job)
    eventually(lambda: owner.get(task_id).get("statusMessage") == "half way")
    assert owner.get(task_id)["status"] == "working"
    release.set()
    outcome = owner.outcome(task_id)
    assert outcome["result"]["content"][0]["uri"] == f"tidegate://{name}/a:b"
    assert not any(word in json.dumps(outcome) for word in ("forged", harness[name].tasks.last.id))


@each_pair
def test_a_tasks_questions_reach_its_owner(harness, revision, name):
    owner = Owner(harness, revision)
    task_id = owner.begin(name, lambda task: json.dumps(task.ask(form("1"), form("2"))))
    owner.await_status(task_id, "input_required")

    def answer(question):
        related = question["params"].get("_meta", {}).get(RELATED)
        assert related == (None if owner.is_modern else {"taskId": task_id})
        return accept(name=question["params"]["message"])

    got = json.loads(text_of(owner.outcome(task_id, answer)["result"]))
    assert got == [accept(name="1"), accept(name="2")]


@each_pair
def test_a_client_without_tasks_gets_the_result_and_the_questions(harness, revision, name):
    harness[name].job = lambda task: task.ask(form())[0]["action"]
    client = harness.new_client(revision, FORMS)
    assert client.tools()[f"{name}__job"]["execution"] == {"taskSupport": "optional"}
    before = len(harness[name].tasks.all)
    assert text_of(call_answering(client, f"{name}__job", lambda _: accept())["result"]) == "accept"
    assert len(harness[name].tasks.all) == before + 1


@each_pair
def test_a_failed_task_gives_its_error(harness, revision, name):
    has_begun = threading.Event()

    def job(task):
        has_begun.wait(30)
        raise Fault(4711, "It broke.")

    owner = Owner(harness, revision)
    task_id = owner.begin(name, job)
    has_begun.set()
    assert owner.outcome(task_id)["error"] == {"code": 4711, "message": "It broke."}
    assert owner.get(task_id)["status"] == "failed"


@each_pair
def test_only_its_owner_finds_or_cancels_a_task(harness, revision, name):
    owner = Owner(harness, revision)
    task_id = owner.begin(name, lambda task: str(task.cancelled.wait(30)))
    task = harness[name].tasks.last
    others = [Owner(harness, revision, user=user).client for user in ("bob", "alice-other-app")]
    others.append(Owner(harness, revision, path=f"/servers/{name}/mcp").client)
    unknown = owner.client.error("tasks/get", taskId=task.id)
    for other in others:
        for method in (
            "tasks/get",
            "tasks/cancel",
            "tasks/update" if owner.is_modern else "tasks/result",
        ):
            assert other.error(method, taskId=task_id) == unknown
        assert owner.is_modern or other.result("tasks/list") == {"tasks": []}
    assert not task.cancelled.is_set()
    assert owner.is_modern or task_id in json.dumps(owner.client.result("tasks/list"))
    owner.client.result("tasks/cancel", taskId=task_id)
    assert owner.get(task_id)["status"] == "cancelled"
    eventually(task.cancelled.is_set)


@each_pair
def test_a_task_whose_owner_stays_away_is_cancelled_and_forgotten(harness, revision, name):
    owner = Owner(harness, revision)
    task_id = owner.begin(name, lambda task: str(task.cancelled.wait(30)), ttl=200)
    eventually(harness[name].tasks.last.cancelled.is_set)
    assert owner.client.error("tasks/get", taskId=task_id)["code"] == -32602


def test_a_listener_is_told_of_its_own_tasks_alone(harness):
    release, owner = threading.Event(), Owner(harness, MODERN)
    others = Owner(harness, MODERN, user="bob").begin("http-modern", lambda task: "bob's")
    task_id = owner.begin("http-legacy", lambda task: release.wait(30) and "done")
    listen = owner.client.message("subscriptions/listen", notifications={"taskIds": [task_id, others]})
    with owner.client.stream(listen) as news:
        assert next(news)["params"]["notifications"] == {"taskIds": [task_id]}
        release.set()
        assert text_of(next(news)["params"]["result"]) == "done"
    error = harness.client().error("subscriptions/listen", notifications={"taskIds": [task_id]})
    assert error["code"] == -32021


def test_a_session_may_make_a_task_of_any_tool_but_not_of_an_unknown_one(harness):
    owner = Owner(harness, LEGACY)
    harness["http-modern"].act = lambda request: {"content": [], "isError": True}
    task_id = owner.client.call("http-modern__act", task={})["task"]["taskId"]
    assert owner.outcome(task_id)["result"]["isError"] is True
    assert owner.get(task_id)["status"] == "failed"
    assert owner.client.error("tasks/cancel", taskId=task_id)["code"] == -32602
    assert owner.client.error("tools/call", name="none", task={})["code"] == -32602


def test_tasks_are_bounded_and_those_that_were_fetched_make_room(harness):
    owner = Owner(harness, LEGACY, user="alice-other-app")
    ids = [owner.client.call("http-modern__who", task={})["task"]["taskId"] for _ in range(256)]
    assert "256 tasks" in owner.client.error("tools/call", name="http-modern__who", task={})["message"]
    owner.outcome(ids[5])
    owner.client.call("http-modern__who", task={})
    assert owner.get(ids[0])["status"] == "completed"


def test_a_task_outlives_a_poll_that_fails(harness):
    failures = [503, 502]
    harness["http-modern"].intercept = lambda http: (
        http.message.get("method") == "tasks/get" and failures and http.reply(failures.pop())
    )
    harness["http-modern"].job = lambda task: "done"
    assert text_of(harness.client().call("http-modern__job")) == "done"
    assert failures == []


@pytest.mark.parametrize("revision", ERAS)
def test_a_task_that_its_server_cancels_is_shown_so(harness, revision):
    owner = Owner(harness, revision)
    task_id = owner.begin("http-modern", lambda task: str(task.cancelled.wait(30)))
    harness["http-modern"].tasks.last.cancelled.set()
    owner.await_status(task_id, "cancelled")
