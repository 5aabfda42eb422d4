"""Tasks for the mock, in either form.

tasks = Tasks(mock)

@tasks.tool(required=True)
def slow(task):
    return task.ask(FORM)[0]["action"]
"""

import threading
import uuid

from tests.support.mock.server import Fault

EXTENSION = "io.modelcontextprotocol/tasks"
_RELATED = "io.modelcontextprotocol/related-task"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


class Task:
    def __init__(self, request, ttl):
        self.id = f"server-{uuid.uuid4().hex}"
        self.request, self.arguments, self.ttl = request, request.arguments, ttl
        self.message = self.result = self.error = self.collector = None
        self.questions, self.answers = {}, {}
        self.cancelled = threading.Event()
        self.changed = threading.Condition()

    @property
    def status(self):
        if self.cancelled.is_set() or self.error or self.result:
            return "cancelled" if self.cancelled.is_set() else "failed" if self.error else "completed"
        return "input_required" if self.questions else "working"

    def set(self, **fields):
        with self.changed:
            vars(self).update(fields)
            self.changed.notify_all()

    def wait(self, condition):
        with self.changed:
            self.changed.wait_for(lambda: condition() or self.cancelled.is_set(), 60)

    def ask(self, *questions):
        asked = {uuid.uuid4().hex: question for question in questions}
        self.set(questions=dict(asked))
        if self.request.is_modern:
            self.wait(lambda: not self.questions)
            return [self.answers.get(key) for key in asked]
        self.wait(lambda: self.collector)
        meta = {_RELATED: {"taskId": self.id}}
        answers = [self.collector.ask(one["method"], _meta=meta, **one["params"]) for one in questions]
        self.set(questions={})
        return [answer.get("result") for answer in answers]

    def run(self, handler):
        try:
            self.set(result=_as_result(handler(self)))
        except Fault as fault:
            self.set(error=fault.error)

    def described(self):
        task = {"taskId": self.id, "status": self.status}
        task |= dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
        if self.message:
            task["statusMessage"] = self.message
        if not self.request.is_modern:
            return task | {"ttl": self.ttl, "pollInterval": 50}
        return task | {"ttlMs": self.ttl, "pollIntervalMs": 50}


class Tasks:
    def __init__(self, mock, ttl=60_000):
        self.mock, self.ttl, self.all = mock, ttl, {}
        mock.capabilities["extensions"] = {EXTENSION: {}}
        mock.capabilities["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
        for verb in ("get", "update", "cancel", "result"):
            mock.on(f"tasks/{verb}")(getattr(self, f"_{verb}"))

    @property
    def last(self):
        return list(self.all.values())[-1]

    def tool(self, name=None, *, required=False):
        def add(handler):
            execution = {"taskSupport": "required" if required else "optional"}
            define = self.mock.tool(name or handler.__name__, execution=execution)
            define(lambda request: self.begin(request, handler, required=required))

        return add

    def begin(self, request, handler, *, required=True):
        task = Task(request, self.ttl)
        declared = request.meta.get(_CAPABILITIES, {}).get("extensions", {})
        if EXTENSION not in declared and "task" not in request.params:
            if not required:
                return handler(task)
            needed = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise Fault(-32021, "Needs tasks", needed) if request.is_modern else Fault(-32601)
        self.all[task.id] = task
        created = task.described()
        threading.Thread(target=task.run, args=[handler], daemon=True).start()
        return created | {"resultType": "task"} if request.is_modern else {"task": created}

    def _find(self, request):
        if request.params["taskId"] not in self.all:
            raise Fault(-32602, "No such task")
        return self.all[request.params["taskId"]]

    def _get(self, request):
        task = self._find(request)
        described = task.described()
        details = {
            "completed": {"result": task.result},
            "failed": {"error": task.error},
            "input_required": {"inputRequests": task.questions},
        }
        return described | (details.get(described["status"], {}) if request.is_modern else {})

    def _update(self, request):
        task, given = self._find(request), request.params["inputResponses"]
        left = {key: question for key, question in task.questions.items() if key not in given}
        task.set(answers=task.answers | given, questions=left)
        return {}

    def _cancel(self, request):
        task = self._find(request)
        task.cancelled.set()
        task.set()
        return {} if request.is_modern else task.described()

    def _result(self, request):
        task = self._find(request)
        task.set(collector=request)
        task.wait(lambda: task.result or task.error)
        if task.result is None:
            raise Fault(**task.error) if task.error else Fault(-32603, "Cancelled")
        return task.result | {"_meta": {_RELATED: {"taskId": task.id}}}


def _as_result(value):
    return {"content": [{"type": "text", "text": value}]} if isinstance(value, str) else value
