"""The scenarios of the Tasks extension, in front of a server with the tools that they name."""

import pytest

from tests.conformance.suite import faults
from tests.support.gateway import Gateway
from tests.support.mock import Fault, MockServer
from tests.support.mock.tasks import Tasks
from tests.support.questions import form
from tests.support.wire import MODERN

SCENARIOS = [
    *("lifecycle", "capability-negotiation", "wire-fields", "request-state-removal"),
    *("mrtr-input", "request-headers", "dispatch-and-envelope", "status-notifications"),
    "mrtr-composition",
]


def add_tools(mock):
    tasks = Tasks(mock)
    mock.tool("greet")(lambda request: f"Hello, {request.arguments['name']}!")
    tasks.tool("slow_compute")(lambda task: str(task.cancelled.wait(task.arguments["seconds"])))
    tasks.tool("confirm_delete")(lambda task: str(task.ask(form())))
    tasks.tool("multi_input")(lambda task: str(task.ask(form("One?"), form("Two?"))))

    @tasks.tool(required=True)
    def failing_job(task):
        return {"content": [{"type": "text", "text": "It failed."}], "isError": True}

    @tasks.tool()
    def protocol_error_job(task):
        raise Fault(-32603, "It broke.")

    @mock.tool()
    def test_tool_with_task(request):
        if answers := request.params.get("inputResponses"):
            return tasks.begin(request, lambda task: str(answers))
        return {"resultType": "input_required", "inputRequests": {"user_name": form()}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with MockServer(revisions=[MODERN]) as mock:
        add_tools(mock)
        servers = {"tasks": mock.entry | {"prefix": ""}}
        with Gateway(tmp_path_factory.mktemp("tasks"), servers, flags=["--no-auth"]) as gateway:
            yield gateway


def run(gateway, suite, folder, name):
    return suite.run(folder, "server", "--url", gateway.url(), "--scenario", f"tasks-{name}")[1]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_scenario_passes(gateway, suite, tmp_path, name):
    assert faults(run(gateway, suite, tmp_path, name)) == {}


def test_a_client_without_tasks_gets_a_result_where_the_suite_expects_an_error(gateway, suite, tmp_path):
    """The error is for a server that cannot serve such a client, and the gateway can."""
    (said,) = faults(run(gateway, suite, tmp_path, "required-task-error")).values()
    assert "successful response" in said
