"""Who gets into the console, and what each sees and may do there."""

import json

import pytest

from tests.support.form_browser import Form, FormBrowser
from tests.support.gateway import eventually, run_tidegate
from tests.support.guarded_gateway import GuardedGateway, key_of
from tests.support.oauth import App, is_let_in

PAGES = ("", "/servers", "/playground", "/approvals", "/activity", "/people", "/people/keys")
ACCESS = [
    {"allow": ["desk__*", "lab__who"], "to": "*"},
    {"deny": "desk__vault", "to": "*"},
    {"allow": "payroll__*", "to": "user:u9"},
]


@pytest.fixture(scope="module")
def guarded(shared_harness):
    guarded = GuardedGateway(shared_harness, users=10)
    shared_harness.add("lab", "stdio", shell='echo warming up >&2; exec "$@"')
    shared_harness.add("payroll")
    guard = {"approvers": {"approve": ["self", "group:leads"]}}
    return guarded.start({"admins": ["group:ops"]}, guard, access=ACCESS)


class Visitor(FormBrowser):
    def __init__(self, guarded, name, *options):
        super().__init__(name)
        self.root = guarded.gateway.url("/console")
        self.sign_in_by_link(guarded.gateway, *options)

    def read(self, path, **options):
        return self.get(self.root + path, **options)

    def send_form(self, path, **fields):
        csrf = Form(self.read("/approvals")).fields["csrf"]
        return self.post(self.root + path, data={"csrf": csrf} | fields)


@pytest.fixture(scope="module")
def admin(guarded):
    return Visitor(guarded, "root", "--group", "ops")


def test_no_key_or_token_opens_it(guarded):
    gateway, user = guarded.gateway, guarded.agent().user
    token = App(gateway).tokens(Visitor(guarded, user))["access_token"]
    for credential in (key_of(user, "editor"), token):
        with gateway.http(credential) as http:
            assert {http.get(f"/console{path}").status_code for path in PAGES} == {403}
            cookie = {"cookie": f"tidegate-session-{gateway.port}={credential}"}
            assert http.get("/console", headers=cookie).status_code == 403
    with gateway.http(None) as http:
        assert all("tidegate console" in http.get(f"/console{path}").text for path in PAGES)
        assert http.get("/console", headers={"tidegate-refresh": "yes"}).status_code == 205


def test_the_link_works_once_and_needs_a_running_gateway(guarded, tmp_path):
    link = guarded.run("console").strip()
    assert FormBrowser().get(link).headers["location"] == guarded.gateway.url("/console")
    assert FormBrowser().get(link).status_code == 403
    assert "tidegate serve" in run_tidegate("console", "--data", tmp_path).stderr


def test_pages_allow_only_their_own_assets(admin):
    policy = admin.read("").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
    assert admin.read("/assets/console.js").headers["content-type"].startswith("text/javascript")
    assert admin.read("/assets/..%2Froutes.py").status_code == 404


def test_a_user_sees_only_their_own(guarded, admin):
    mine, theirs = guarded.agent("clock"), guarded.agent("inbox")
    guarded.hold(theirs, "edit", {"say": "their-words"})
    guarded.run("keys", "create", "--user", theirs.user)
    story = f"/activity/{guarded.gateway.audit('--user', theirs.user)[-1]['call_id']}"
    visitor = Visitor(guarded, mine.user)
    for path in (*PAGES, f"/activity?user={theirs.user}", "/activity?kind=admin"):
        text = visitor.read(path).text.replace(f"user={theirs.user}", "")
        assert not any(f"{end}{theirs.user}" in text for end in ">= "), path
        assert "payroll" not in text and "desk__vault" not in text
    assert "desk__clock" in visitor.read("/activity").text
    hidden = (story, "/servers/payroll", "/servers/desk?tool=vault", "/people/blocks")
    assert {visitor.read(path).status_code for path in hidden} == {404}
    assert {admin.read(path).status_code for path in hidden} == {200}
    assert "their-words" in admin.read(story).text
    assert "warming up" in admin.read("/servers/lab").text
    assert "warming up" not in visitor.read("/servers/lab").text


def test_an_approver_is_told_that_calls_wait_and_gets_no_dead_links(guarded):
    held = guarded.hold(guarded.agent("inbox"), "edit")
    lead = Visitor(guarded, "lead", "--group", "leads")
    assert "for a decision" in lead.read("").text
    for path in ("/approvals", f"/approvals/{held}"):
        assert "desk__inbox" in (text := lead.read(path).text) and "/activity/" not in text


def test_a_name_in_any_alphabet_finds_its_calls_and_no_look_alike_does(guarded, admin):
    Visitor(guarded, "ÉmiK").send_form("/playground?server=desk&tool=clock", once="alphabet")
    eventually(lambda: "desk__clock" in admin.read("/activity?user=émik").text)
    for other in ("émi\N{KELVIN SIGN}", "émi", "é" * 300):
        assert "desk__clock" not in admin.read(f"/activity?user={other}").text


def test_their_own_refusals_do_not_tell_a_user_which_tools_exist(guarded, admin):
    agent = guarded.agent()
    for name in ("desk__vault", "desk__nothing"):
        agent.request("tools/call", name=name)
    eventually(lambda: "desk__nothing" in admin.read("/activity").text)
    assert "desk__" not in Visitor(guarded, agent.user).read("/activity").text


def test_the_playground_is_bound_by_access_for_an_administrator_too(guarded, admin):
    before = len(guarded.server.received())
    assert admin.send_form("/playground?server=desk&tool=vault", once="1").status_code == 404
    assert admin.send_form("/playground?server=desk&tool=clock", once="2").status_code == 200
    assert len(guarded.server.received()) == before + 1


def test_only_an_administrator_acts_on_others_and_only_from_the_consoles_own_form(guarded, admin):
    gateway, other = guarded.gateway, guarded.agent().user
    made = guarded.run("keys", "create", "--user", other, "--json")
    forms = [
        ("/servers/lab", {"do": "restart"}),
        ("/servers/lab", {"do": "accept", "digests": "sha256:0"}),
        ("/servers", {"do": "reload"}),
        ("/blocks", {"do": "block", "target": "server:desk"}),
        ("/people", {"user": other}),
        ("/people/keys", {"user": other, "id": made["id"]}),
        ("/people/clients", {"user": other, "client": "any"}),
        ("/people/accounts", {"user": other, "server": "desk"}),
    ]
    visitor = Visitor(guarded, guarded.agent().user)
    for path, fields in forms:
        assert visitor.send_form(path, **fields).status_code == 403, path
        assert admin.post(admin.root + path, data=fields).status_code == 403, path
    assert visitor.send_form("/people/keys", user=visitor.name, id=made["id"]).status_code == 404
    assert is_let_in(gateway, made["key"])
    assert admin.send_form("/blocks", do="block", target="user:ROOT").status_code == 400


def test_a_reload_from_the_console_says_what_is_wrong_and_changes_nothing(guarded, admin):
    config = guarded.gateway.config
    good = config.read_text()
    config.write_text(json.dumps(json.loads(good) | {"acess": []}))
    assert "access" in (failed := admin.send_form("/servers", do="reload")).text
    config.write_text(good)
    assert failed.status_code == 400 and guarded.reason(guarded.agent(), "clock") is None
    assert admin.send_form("/servers", do="reload").status_code == 303


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/", 200),
        ("/nothing", 404),
        ("/servers/desk?page=99999999999999999999&q=%25_%00", 200),
        ("/activity?q=%25'%00&before=-1&after=x&kind=%00&user=%ff", 200),
        ("/activity?until=soon", 400),
        ("/activity?until=0001-01-01T00:00", 200),
        ("/activity?until=9999-12-31T23:59-23:00", 200),
        ("/activity/" + "0" + "f" * 27, 404),
        ("/playground?tool=clock", 400),
        ("?span=year&done=<b>", 200),
    ],
)
def test_an_odd_address_gets_a_page(admin, path, status):
    response = admin.read(path)
    assert response.status_code == status and "</html>" in response.text
