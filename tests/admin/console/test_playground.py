"""What the playground offers, and what it makes of a server's answers."""

import html
import itertools
import re

import pytest

from tests.support.form_browser import Form, FormBrowser
from tests.support.guarded_gateway import say
from tests.support.wire import MODERN

FORMS_SENT = itertools.count()


@pytest.fixture(scope="module")
def harness(shared_harness):
    lab = shared_harness.add("lab", revisions=[MODERN], reads=[])
    schema = {"type": "object", "properties": {"say": {"type": "string"}}, "required": ["say"]}
    lab.tool("say", inputSchema=schema)(say)
    picky = shared_harness.add("picky", reads=[])
    picky.tool("interview")(say)

    @picky.on("tools/list")
    def listed(request):
        return {"tools": picky.lists["tools"][: None if request.peer.capabilities else -1]}

    return shared_harness.start()


@pytest.fixture(scope="module")
def send(harness):
    form_browser = FormBrowser().sign_in_by_link(harness.gateway)
    csrf = Form(form_browser.get(harness.gateway.url("/console"))).fields["csrf"]

    def send(server="lab", tool="act", **fields):
        url = harness.gateway.url(f"/console/playground?server={server}&tool={tool}")
        page = form_browser.post(url, data={"csrf": csrf, "once": next(FORMS_SENT)} | fields).text
        return html.unescape(page.partition('id="result"')[2].partition("As JSON")[0])

    return send


def test_a_tool_that_is_listed_only_for_clients_that_answer_forms_can_be_called(send):
    assert "done" in send("picky", "interview")


def test_a_call_that_may_have_run_has_failed_and_was_not_refused(harness, send):
    harness["lab"].act = lambda request: {"content": "no list"}
    assert "tag failed" in (shown := send()) and "may have run" in shown


def test_no_part_of_a_result_is_passed_over_in_silence(harness, send):
    link = {"type": "resource_link", "uri": "https://example.com/report", "name": "report"}
    sound = {"type": "audio", "mimeType": "audio/wav", "data": "AA=="}
    harness["lab"].act = lambda request: {"content": [link, *[sound] * 51]}
    assert re.search(r"(?s)example.com/report.*audio/wav.*2 more parts", send())


def ticket_in(shown):
    return re.search('name="round" value="(.*?)"', shown)[1]


def test_a_round_that_asks_nothing_can_be_carried_on(harness, send):
    unfinished = {"resultType": "input_required", "requestState": "half"}
    harness["lab"].act = lambda request: "whole" if "requestState" in request.params else unfinished
    assert "has not finished" in (shown := send())
    assert "whole" in send(round=ticket_in(shown), action="accept")


def test_an_emptied_json_box_makes_up_no_arguments(send):
    assert "tag refused" in send(tool="say&json=yes", json="")
