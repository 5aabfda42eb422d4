"""Who can decide on a held call in the console, and who cannot."""

import anyio
import pytest
from mcp.types import ElicitResult

from tests.support.form_browser import Form, FormBrowser
from tests.support.guarded_gateway import GuardedGateway, key_of
from tests.support.questions import EVERYTHING, accept, call_answering
from tests.support.sdk import sdk_client
from tests.support.wire import ERAS, verdict_of

STRANGER = {"to": "x@evil.example"}


@pytest.fixture(scope="module")
def guarded(shared_harness):
    guard = {"approvers": {"trust": ["group:security"]}}
    guarded = GuardedGateway(shared_harness, users=20)
    return guarded.start({"admins": ["user:root"]}, guard, limits={"input_timeout": "2s"})


def page_of(guarded, approval):
    return guarded.gateway.url(f"/console/approvals/{approval}")


def decide(form_browser, url, csrf_from=None, **fields):
    csrf = Form(form_browser.get(csrf_from or url)).fields["csrf"]
    return form_browser.post(url, data={"csrf": csrf, "do": "once"} | fields)


def test_nothing_that_the_agent_has_can_approve(guarded):
    agent = guarded.agent("inbox", capabilities=EVERYTHING)
    asked = []
    answer = lambda question: asked.append(question["params"]) or accept()  # noqa: E731
    verdict = verdict_of(call_answering(agent, "desk__send", answer, STRANGER)["result"])
    assert [(one["mode"], one["url"]) for one in asked] == [("url", verdict["url"])]

    assert "evil.example" not in agent.http.get(verdict["url"]).text
    for url in (verdict["url"], guarded.gateway.url("/console/approvals")):
        fields = {"do": "once", "csrf": "", "user": agent.user}
        assert agent.http.post(url, data=fields).status_code == 403
    own = {tool["name"] for tool in agent.result("tools/list")["tools"]} - set(agent.tools())
    assert own == {"tidegate__read_more"}
    assert guarded.reason(guarded.agent(user=agent.user), "send", STRANGER)


def test_another_site_cannot_use_a_persons_session(guarded):
    agent = guarded.agent("inbox")
    url, form_browser = page_of(guarded, guarded.hold(agent, "edit")), FormBrowser(agent.user)
    assert form_browser.sign_in_by_link(guarded.gateway).post(url, data={"do": "once"}).status_code == 403
    form_browser.headers["origin"] = "https://evil.example"
    assert decide(form_browser, url).status_code == 403
    assert "frame-ancestors 'none'" in form_browser.get(url).headers["content-security-policy"]
    assert guarded.reason(agent, "edit")


def test_approvers_say_who_may_do_each_thing(guarded):
    agent, home = guarded.agent("inbox"), guarded.gateway.url("/console/approvals")
    url = page_of(guarded, guarded.hold(agent, "send", STRANGER))
    other, own, root = (FormBrowser(name).sign_in_by_link(guarded.gateway) for name in ("eve", agent.user, "root"))
    assert other.get(url).status_code == decide(other, url, home).status_code == 404
    assert url.rpartition("/")[2] not in other.get(home).text
    clearing = {"do": "clear", "user": agent.user, "client": f"editor-{agent.user[1:]}"}
    assert decide(other, home, **clearing).status_code == 403

    assert decide(own, url, do="always").status_code == decide(own, url, do="hour").status_code == 403
    assert decide(own, url, do="whatever").status_code == 400
    assert guarded.reason(agent, "send", STRANGER)
    assert decide(root, url).status_code == 303
    assert guarded.reason(agent, "send", STRANGER) is None


def test_a_denial_is_lifted_only_by_whoever_made_it_or_by_another_approver(guarded):
    agent = guarded.agent("inbox")
    url = page_of(guarded, guarded.hold(agent, "send", STRANGER))
    own, root = (FormBrowser(name).sign_in_by_link(guarded.gateway) for name in (agent.user, "root"))
    decide(own, url, do="deny")
    assert decide(own, url, do="undo", state="denied").status_code == 303
    assert guarded.reason(agent, "send", STRANGER) == "untrusted_destination"

    decide(root, url, do="deny")
    assert "You may not take this back" in own.get(url).text
    assert decide(own, url, do="undo", state="denied").status_code == 403
    for stale in ({"do": "undo", "state": "approved"}, {"do": "once"}):
        assert "overtaken" in decide(own, url, **stale).headers["location"]
    assert guarded.reason(agent, "send", STRANGER) == "approval_denied"
    decide(root, url, do="undo", state="denied")
    assert guarded.reason(agent, "send", STRANGER) == "untrusted_destination"


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ERAS)
async def test_a_client_that_can_open_links_carries_on_by_itself(guarded, revision):
    user = guarded.agent("inbox").user
    form_browser = FormBrowser(user).sign_in_by_link(guarded.gateway)
    async with anyio.create_task_group() as person:

        async def open_link(context, params):
            person.start_soon(anyio.to_thread.run_sync, decide, form_browser, params.url)
            return ElicitResult(action="accept")

        options = {"user": key_of(user, "editor"), "elicitation_callback": open_link}
        async with sdk_client(guarded.gateway, revision, **options) as client:
            before = len(guarded.server.received())
            result = await client.call_tool("desk__send", STRANGER)
    assert not result.is_error and len(guarded.server.received()) == before + 1
