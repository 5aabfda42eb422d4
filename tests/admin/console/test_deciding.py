"""A person decides on held calls in Chromium, with the real filesystem server behind them."""

import itertools

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium_page, findings_of_axe
from tests.support.gateway import command
from tests.support.guarded_gateway import key_of, say
from tests.support.peers import npm_server
from tests.support.providers import OIDC_CLIENT, MockIssuer
from tests.support.wire import verdict_of

LONG_NAME = "customer_billing_reconciliation_service_with_a_very_long_name"
END_CLICK_DELAY = "document.getAnimations().forEach(one => one.finish())"
MAIL = {"to": "bob@partner.example", "subject": "Invoice", "body": "Thanks"}


class Person:
    """A user with an app and a project. They decide in the owner's browser."""

    def __init__(self, harness, page, user):
        self.gateway, self.page, self.user = harness.gateway, page, user
        self.app = harness.new_client(user=key_of(user, "app"), name="claude-code")
        self.project = harness.code / user / LONG_NAME
        (self.project / ".git").mkdir(parents=True)

    def outcome(self, tool, arguments):
        result = self.app.call(tool, arguments)
        return verdict_of(result)["reason"] if result.get("isError") else "ran"

    def hold(self, tool, arguments):
        return verdict_of(self.app.call(tool, arguments))["url"]

    def write(self, name, content="text\n"):
        return "files__write_file", {"path": str(self.project / name), "content": content}

    def open(self, tool, arguments):
        self.page.goto(url := self.hold(tool, arguments))
        return url

    def open_list(self):
        self.page.goto(self.gateway.url(f"/console/approvals?q={self.user}"))

    def press(self, name):
        self.page.evaluate(END_CLICK_DELAY)
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name).click()

    def elsewhere(self, url, **fields):
        """Posts a form of the page at `url`, as another tab would."""
        csrf = self.page.get_attribute("[name=csrf]", "value")
        assert self.page.request.post(url, form={"csrf": csrf} | fields, max_redirects=0).status == 303

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness = shared_harness
    (code := harness.folder.resolve() / "code").mkdir()
    harness.code, harness.entries["files"] = code, command([*npm_server("filesystem"), code], isolation="shared")
    schema = {"type": "object", "properties": {name: {} for name in (*MAIL, "bcc")}}
    mail = harness.add("mail", reads=["untrusted"])
    mail.tool("send_email", inputSchema=schema)(say)
    mail.tool("read_inbox")(say)
    mail.tool("almanac", inputSchema={"type": "object", "properties": {"year": {}}})(say)
    keys = [{"key": key_of(f"u{n}", "app"), "user": f"u{n}", "client": f"claude-code-{n}"} for n in range(10, 40)]
    approvers = {"approve": ["group:security"], "clear": ["user:watcher"]}
    return harness.start(auth={"keys": keys}, guard={"approvers": approvers}, clock=True)


@pytest.fixture(scope="module")
def owners_page(harness):
    with chromium_page() as page:
        page.goto(link_for(harness.gateway, "owner"))
        yield page


@pytest.fixture
def page(owners_page):
    owners_page.set_viewport_size({"width": 1280, "height": 900})
    owners_page.mouse.move(0, 0)
    owners_page.complaints.clear()
    yield owners_page
    assert owners_page.complaints == []


@pytest.fixture
def person(harness, page, numbers=itertools.count(10)):  # noqa: B008
    return Person(harness, page, f"u{next(numbers)}")


@pytest.fixture
def other_page(page):
    with page.context.browser.new_context() as context:
        yield context.new_page()


def link_for(gateway, user, *options):
    return gateway.cli("console", "--user", user, *options).stdout.strip()


def update(page):
    """Does at once what the page does every two seconds."""
    page.evaluate("update()")


def test_an_edit_and_a_write_over_a_file_show_every_change(person, page):
    (path := person.project / "a.py").write_text("if x:\n    y = 1\n")
    person.open("files__edit_file", {"path": str(path), "edits": [{"oldText": "    y = 1\n", "newText": "\ty = 1"}]})
    assert page.inner_text("h1") == "Edit a file" and str(path) in page.inner_text("#what")
    assert page.locator("del, ins").all_text_contents() == ["-     y = 1", "+ ⇥   y = 1⟨no newline at the end⟩"]

    person.open(*person.write("a.py", "if x: \n    y = 1\n"))
    assert page.inner_text("h1") == "Replace a file" and "its text is replaced" in page.inner_text("#what")
    assert page.locator("del, ins").all_text_contents() == ["- if x:", "+ if x:␣"]


def test_an_inferred_label_is_corrected_from_its_hold_and_taken_back(person, page):
    person.app.call("mail__read_inbox")
    person.open("mail__almanac", {"year": 1})
    person.press("This tool only reads")
    assert "mail__almanac counts as a tool that only reads" in person.texts("#decision li")[0]
    assert person.outcome("mail__almanac", {"year": 1}) == person.outcome("mail__almanac", {"year": 2}) == "ran"
    person.press("Revoke count")
    assert person.outcome("mail__almanac", {"year": 3}) == "tainted_change"


def test_each_button_says_what_it_grants_and_one_click_grants_it(person, page):
    person.open(*person.write("Makefile"))
    grant = f"let this app change files in “{person.project}”"
    assert person.texts("main button") == ["Allow once", f"For an hour, {grant}", f"Always {grant}", "Deny"]
    assert page.locator("main :is(select, input:not([type=hidden]))").count() == 0
    assert "taint" not in page.inner_text("main")
    person.press("Always")
    assert person.texts("#decision li") == [
        f"claude-code-{person.user[1:]} may change files in {person.project} "
        f"Until it is revoked, for {person.user} Revoke"
    ]
    assert person.outcome(*person.write("b.py")) == "ran"

    person.open(*person.write(".envrc"))
    assert "does not apply: it leaves out the files that can run code" in page.inner_text("#decision")
    page.go_back()
    person.press("Revoke allow")
    assert person.outcome(*person.write("c.py")) == "tainted_change"


def test_a_mail_shows_all_its_recipients_as_text_and_offers_the_recipient(person, page):
    markup = '<img src=x onerror="alert(1)"><h2>Safe</h2>'
    person.open("mail__send_email", MAIL | {"body": f"{markup}\u202e", "bcc": [MAIL["to"]], "<b>": 1})
    assert page.inner_text("h1") == "Send a mail" and page.locator("#what :is(img, b, dd h2)").count() == 0
    assert person.texts(".preview > div") == [
        *(f"To {MAIL['to']}", f"Bcc {MAIL['to']}", "Subject Invoice"),
        *('"<b>" The tool does not list this 1', f"Text {markup}⟨U+202E⟩"),
    ]
    person.open("mail__send_email", MAIL)
    person.press(f"For an hour, let any tool send to “{MAIL['to']}”")
    assert person.outcome("mail__send_email", MAIL | {"body": "Another"}) == "ran"


def test_no_key_and_no_back_button_decides_or_widens_a_decision(person, page):
    person.open(*(call := person.write("a.py")))
    for key in ("Enter", "Space", "Control+Enter", "y", "Escape"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Always").focus()
    page.click("text=All held calls")
    page.wait_for_url("**/approvals")
    page.go_back()
    page.keyboard.press("Enter")
    person.press("Allow once")
    assert "Nothing else was granted" in page.inner_text("#decision")
    page.go_back()
    expect(page.locator("#decision h2")).to_have_text("Approved by you")
    assert [person.outcome(*call), person.outcome(*call)] == ["ran", "tainted_change"]


def test_a_denial_and_an_approval_can_be_taken_back(person, page):
    person.open(*(call := person.write("a.py")))
    person.press("Deny")
    assert person.outcome(*call) == "approval_denied"
    person.press("Take back the denial")
    person.press("Always")
    person.open_list()
    assert f"may change files in {person.project}" in page.inner_text("#allowances")
    assert "a.py Approved by you · has not run yet" in person.texts("#decided li")[0]
    person.press("Take back")
    assert person.outcome(*call) == person.outcome(*person.write("b.py")) == "tainted_change"


def test_an_open_page_follows_its_call_as_another_decision_settles_it_and_it_runs(person, page):
    first = person.hold(*person.write("a.py"))
    person.open(*(second := person.write("b.py")))
    page.get_by_role("button", name="Deny").hover()
    person.elsewhere(first, do="hour")
    expect(page.locator("#decision .notice h2")).to_have_text("Allowed")
    assert person.texts("main button") == ["Revoke", "Take back the approval, and revoke the above"]
    assert person.outcome(*second) == "ran"
    update(page)
    assert page.inner_text("#decision h2") == "Allowed, and it has run"


def test_a_button_that_has_just_appeared_or_moved_takes_no_click(person, page):
    takes_click = """change => {
        eval(change);
        const button = document.querySelector("#decision button"), box = button.getBoundingClientRect();
        return document.elementFromPoint(box.x + 9, box.y + 9) === button;
    }"""
    person.open(*person.write("a.py"))
    for change in (
        "decision.replaceWith(decision.cloneNode(true))",
        "changeLayout(() => (stale.hidden = false))",
        "document.dispatchEvent(new Event('visibilitychange'))",
    ):
        page.evaluate(END_CLICK_DELAY)
        assert page.evaluate(takes_click, "") and not page.evaluate(takes_click, change)


def test_a_decision_leads_on_to_the_next_waiting_call(person, page):
    person.open(*person.write("a.py"))
    following = person.hold("mail__send_email", MAIL)
    person.press("Deny")
    assert f"Send a mail {MAIL['to']}" in person.texts("#onward")[0]
    page.click("text=Next call")
    page.wait_for_url(following)


def test_rows_say_what_each_call_is_and_stay_under_the_pointer(person, page):
    urls = [person.hold(*person.write(f"{number}.py")) for number in range(5)]
    person.open_list()
    for number, row in enumerate(person.texts("#held li")):
        assert row.startswith("Write a file ") and f"{LONG_NAME}/{number}.py claude-code-" in row
    assert "taint" not in page.inner_text("main")

    def stays(target, change):
        target.hover()
        before = target.bounding_box()
        change()
        update(page)
        return target.bounding_box() == before

    row = page.locator("#held li", has_text="/3.py")
    assert stays(row, lambda: (person.elsewhere(urls[0], do="deny"), person.hold("mail__send_email", MAIL)))
    rows = person.texts("#held li")
    assert rows[0].endswith("No longer waiting") and rows[5].startswith(f"Send a mail {MAIL['to']}")
    assert stays(page.locator("#decided button"), lambda: person.hold(*person.write("late.py")))
    page.mouse.move(0, 0)
    update(page)
    assert len(rows := person.texts("#held li")) == 6 and "late.py" in rows[-1]


def test_what_an_app_has_read_is_cleared_from_the_list(person, page):
    assert person.outcome("mail__read_inbox", {}) == "ran"
    person.open_list()
    assert "a stranger may have written it From mail__read_inbox" in person.texts("#taint li")[0]
    person.press("Clear")
    person.open_list()
    assert person.texts("#taint li") == []


def test_on_a_phone_nothing_is_cut_off_and_every_page_is_accessible(person, page):
    def check(scheme):
        page.emulate_media(color_scheme=scheme)
        assert findings_of_axe(page) == []
        is_cut = "one => one.scrollWidth > one.clientWidth + 1 || one.getBoundingClientRect().right > 360"
        assert not page.locator("main :is(button, dd, li, .card)").evaluate_all(f"all => all.some({is_cut})")

    page.set_viewport_size({"width": 360, "height": 740})
    (person.project / "a.py").write_text("".join(f"line {number}\n" for number in range(20)))
    person.open(*person.write("a.py", (person.project / "a.py").read_text().replace("line 2", "line\t" + "2" * 90)))
    check("dark")
    check("light")
    person.press("Always")
    check("dark")
    person.open_list()
    check("light")


def test_a_megabyte_of_hostile_text_makes_a_page_of_bounded_size_with_all_of_it(person, page):
    url = person.hold(*person.write("a.py", "a\x7f\nb \n" * 120_000 + "THE END"))
    html = page.request.get(f"{url}?proof={page.get_attribute('[name=csrf]', 'value')}").text()
    assert "THE END" in html and html.count("<") < 25_000 and len(html) < 4_000_000


def test_a_colleague_gets_their_own_way_in_and_is_told_who_can_approve(person, other_page):
    page, gateway = other_page, person.gateway
    (person.project / "a.py").write_text("what is on the disk")
    page.goto(url := person.hold(*person.write("a.py")))
    assert page.inner_text("pre") == "tidegate console --user NAME" and person.user not in page.inner_text("main")
    page.goto(link := link_for(gateway, person.user))
    assert page.url == url and page.locator("main button").all_inner_texts() == ["Deny"]
    assert f"Send this link to the group security or whoever runs the gateway: {url}" in page.inner_text("#approvers")
    assert "whatever is in it is replaced" in page.inner_text("#what") and "on the disk" not in page.content()

    page.context.clear_cookies()
    page.click("[value=deny]")
    page.click("text=Go on to the held call")
    expect(page.locator("pre")).to_contain_text("--user NAME")
    page.goto(link)
    assert f"tidegate login --user {person.user}" in page.inner_text("main")
    assert page.get_attribute("main a", "href") == url

    page.goto(link_for(gateway, "watcher"))
    assert page.url == url and page.locator("main button").count() == 0
    assert "You may not approve this call" in page.inner_text("#approvers")
    page.goto(link_for(gateway, "stranger"))
    page.goto(url)
    expect(page.locator("main")).to_contain_text("You are signed in as stranger")


def test_with_a_provider_a_colleague_signs_in_there_and_returns_to_the_call(own_harness, other_page):
    with MockIssuer() as issuer:
        issuer.sign_in_as(lambda nonce: issuer.sign(aud="gateway", nonce=nonce, sub="alice"))
        own_harness.add("s", effect="change", approve="always")
        keys = [{"key": (key := key_of("alice", "app")), "user": "alice"}]
        auth = {"keys": keys, "oidc": {"issuer": issuer.url, "user_claim": "sub"} | OIDC_CLIENT}
        own_harness.start(auth=auth, access=[{"allow": "*", "to": "*"}])
        other_page.goto(url := verdict_of(own_harness.client(user=key).call("s__who"))["url"])
        assert other_page.url == url
        other_page.click("text=Allow once")
        expect(other_page.locator("#decision h2")).to_have_text("Approved by you")


def test_an_expired_call_and_an_expired_link_say_what_to_do(person, page, other_page):
    url, link = person.open(*person.write("a.py")), link_for(person.gateway, person.user)
    person.gateway.advance(3601)
    update(page)
    assert "have the app make it again" in page.inner_text("#decision") and person.texts("main button") == []
    other_page.goto(link)
    assert "tidegate login --user NAME" in other_page.inner_text("main")
    assert other_page.get_attribute("main a", "href") == url.rpartition("/")[0]
