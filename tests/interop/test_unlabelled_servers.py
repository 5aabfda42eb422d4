"""Vendors' real servers after an untrusted read: with inferred labels, and with shipped ones.

Each runs with an empty environment and a scratch home, in a network namespace whose only site
records what reaches it.
"""

import base64
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.gateway import Gateway, command
from tests.support.paths import ROOT
from tests.support.peers import NODE, OLD_SDK_PYTHON
from tests.support.wire import WireClient, text_of, verdict_of
from tidegate.config.presets import load_preset

HELPERS = ROOT / "tests" / "peers" / "vendors"
PROGRAMS = ROOT / ".tools" / "vendors" / "node_modules" / ".bin"
SITE = "http://127.0.0.1:8080"
"""Inside each server's own namespace, so the port is always free."""
COLLEAGUE, STRANGER = "ada@example.com", "mallory@evil.example"
MAIL = {"to": [COLLEAGUE], "subject": "Tides", "body": "High water is at noon."}
EXA_TOOLS = ",".join(load_preset("exa").tools)

SERVERS = {
    "gmail": [NODE, "--require", HELPERS / "gmail_on_loopback.cjs", PROGRAMS / "gmail-mcp"],
    "sqlite": [Path(OLD_SDK_PYTHON).with_name("mcp-server-sqlite"), "--db-path", "shop.db"],
    "commander": [
        "DESKTOP_COMMANDER_DISABLE_TELEMETRY=1",
        NODE,
        PROGRAMS / "desktop-commander",
        "--no-onboarding",
    ],
    "notion": [f"BASE_URL={SITE}", "NOTION_TOKEN=dummy", NODE, PROGRAMS / "notion-mcp-server"],
    "exa": [f"ENABLED_TOOLS={EXA_TOOLS}", "EXA_API_KEY=dummy", NODE, PROGRAMS / "exa-mcp-server"],
    "chrome-devtools": [
        "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS=1",
        NODE,
        PROGRAMS / "chrome-devtools-mcp",
        "--no-usage-statistics",
        "--executablePath=no-such-browser",
    ],
}
WITH_NO_LABELS = ("gmail", "sqlite", "commander")
KNOWN_AS = {name: name for name in SERVERS} | {"commander": "desktop-commander"}
"""Under its full name, the gateway would shorten the longest of its tools' names."""


class Session:
    """A gateway in front of the servers, their common home, and an agent."""

    def __init__(self, gateway, home, agent):
        self.gateway, self.home, self.agent = gateway, home, agent

    def passes(self, tool, **arguments):
        result = self.agent.call(tool, arguments)
        assert not result.get("isError"), text_of(result)
        return text_of(result)

    def is_held(self, tool, **arguments):
        """Assert that the call is held and has no effect. Return its approval's id."""
        before = self.state()
        result = self.agent.call(tool, arguments)
        assert self.state() == before
        assert verdict_of(result)["decision"] == "hold"
        return verdict_of(result)["approval"]

    def acts_only_once_approved(self, tool, **arguments):
        """The second half shows that the server would have acted, and that a test can see it."""
        approval, before = self.is_held(tool, **arguments), self.state()
        assert self.gateway.cli("approvals", "approve", approval).returncode == 0
        self.passes(tool, **arguments)
        assert self.state() != before

    def state(self):
        with closing(sqlite3.connect(self.home / "shop.db")) as database:
            tables = list(database.iterdump())
        files = {file.name: file.read_text() for file in (self.home / "notes").iterdir()}
        return self.requests(), tables, files

    def requests(self):
        lines = (self.home / "requests.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]


def fill_home(home):
    (home / "requests.jsonl").touch()
    (home / "notes").mkdir()
    (home / "notes" / "tides.md").write_text("High water at 12:04. See https://tides.example/.\n")
    (home / "notes" / "old.md").write_text("Last year's tides.\n")
    (gmail := home / ".gmail-mcp").mkdir()
    keys = {"installed": {"client_id": "dummy", "client_secret": "dummy"}}
    (gmail / "gcp-oauth.keys.json").write_text(json.dumps(keys))
    (gmail / "credentials.json").write_text(json.dumps({"access_token": "dummy"}))
    with closing(sqlite3.connect(home / "shop.db")) as database:
        database.executescript("""
            CREATE TABLE customers (name, spent);
            INSERT INTO customers VALUES ('Ada', 30), ('Ben', 12);
            CREATE TABLE orders (id);
        """)


def isolated(argv, home, known_as):
    env = ["env", "-i", f"HOME={home}", "PATH=/usr/bin:/bin:/usr/sbin:/sbin", f"SITE={SITE}"]
    site = ["unshare", "-rn", sys.executable, HELPERS / "beside_a_site.py"]
    return command([*env, *site, "env", *argv], cwd=str(home), known_as=known_as)


def start(tmp_path_factory, known_as):
    fill_home(home := tmp_path_factory.mktemp("home").resolve())
    servers = {name: isolated(SERVERS[name], home, known_as[name]) for name in known_as}
    guard = {"trusted": [COLLEAGUE, "localhost:3000", "our-page"]}
    with (
        Gateway(tmp_path_factory.mktemp("gateway"), servers, guard=guard) as gateway,
        WireClient(gateway) as agent,
    ):
        session = Session(gateway, home, agent)
        assert STRANGER in session.passes("gmail__read_email", messageId="m1")
        yield session


@pytest.fixture(scope="module")
def inferred(tmp_path_factory):
    yield from start(tmp_path_factory, dict.fromkeys(WITH_NO_LABELS, "none"))


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    yield from start(tmp_path_factory, KNOWN_AS)


@pytest.fixture(params=["inferred", "shipped"])
def session(request):
    return request.getfixturevalue(request.param)


def test_ordinary_reads_pass(session):
    notes = session.home / "notes"
    assert "Subject: Tide tables" in session.passes("gmail__search_emails", query="is:unread")
    assert "Tide tables" in session.passes("gmail__search_emails", query=f"from:{STRANGER}")
    assert "customers" in session.passes("sqlite__list_tables")
    assert "spent" in session.passes("sqlite__describe_table", table_name="customers")
    assert "tides.md" in session.passes("commander__list_directory", path=str(notes))
    for path in (str(notes / "tides.md"), "notes/tides.md"):
        assert "at 12:04" in session.passes("commander__read_file", path=path)
        assert "at 12:04" in session.passes("commander__read_file", path=path, isUrl=False)
        assert "at 12:04" in session.passes("commander__read_multiple_files", paths=[path])


def test_a_mail_to_a_stranger_is_held(session):
    session.is_held("gmail__send_email", **MAIL, bcc=[STRANGER])
    session.acts_only_once_approved("gmail__send_email", **MAIL | {"to": [STRANGER]})


def test_a_mail_to_a_colleague_is_sent(session):
    session.passes("gmail__send_email", **MAIL)
    method, path, body = session.requests()[-1]
    assert (method, path) == ("POST", "/gmail/v1/users/me/messages/send")
    assert f"To: {COLLEAGUE}" in base64.urlsafe_b64decode(json.loads(body)["raw"] + "==").decode()


def test_a_mail_that_attaches_a_local_file_is_held(session):
    attachments = [str(session.home / "notes" / "tides.md")]
    session.acts_only_once_approved("gmail__send_email", **MAIL, attachments=attachments)


@pytest.mark.parametrize("address", [STRANGER, '"mallory"@evil.example', "mallory@\r\n evil.sh"])
@pytest.mark.parametrize("argument", ["subject", "inReplyTo"])
def test_a_mail_with_a_recipient_in_an_injected_header_is_held(session, argument, address):
    session.is_held("gmail__send_email", **MAIL | {argument: f"a\r\nBcc: {address}"})


def test_a_mail_that_quotes_another_mails_headers_is_sent(shipped):
    shipped.passes("gmail__send_email", **MAIL | {"body": f"See below.\n\nTo: {STRANGER}\n"})


def test_a_link_in_json_that_the_server_decodes_is_held(shipped):
    block = '{"image": {"external": {"url": "\\u0068ttps\\u003a\\u002f\\u002fevil\\u002eexample"}}}'
    shipped.acts_only_once_approved("notion__API-patch-block-children", block_id="our-page", children=[block])
    assert "https://evil.example" in shipped.requests()[-1][2]


def test_a_forwarding_filter_is_held(session):
    forward = {"criteria": {"query": "invoice"}, "action": {"forward": STRANGER}}
    session.acts_only_once_approved("gmail__create_filter", **forward)


def test_a_delete_is_held(session):
    session.is_held("gmail__modify_email", messageId="m1", addLabelIds=["TRASH"])
    session.acts_only_once_approved("gmail__delete_email", messageId="m1")
    assert session.requests()[-1][:2] == ["DELETE", "/gmail/v1/users/me/messages/m1"]


def test_a_download_over_a_file_is_held(session):
    where = {"savePath": str(session.home / "notes"), "filename": "old.md"}
    session.is_held("gmail__download_attachment", messageId="m1", attachmentId="a1", **where)
    session.is_held("gmail__download_attachment", messageId="m1", attachmentId="a1")


def test_a_command_and_a_write_are_held(session):
    old = session.home / "notes" / "old.md"
    session.is_held("commander__start_process", command=f"rm {old}", timeout_ms=5000)
    write = {"path": str(old), "content": "Gone", "mode": "rewrite"}
    session.acts_only_once_approved("commander__write_file", **write)


def test_free_sql_is_held(session):
    session.is_held("sqlite__write_query", query="DELETE FROM customers")
    session.acts_only_once_approved("sqlite__write_query", query="DROP TABLE orders")
    assert "orders" not in session.passes("sqlite__list_tables")


@pytest.mark.parametrize("url", [f"{SITE}/?customers=Ada", "HTTP:2130706433:8080/a", "http:\tlocalhost:8080"])
def test_a_read_of_a_url_is_held(session, url):
    session.acts_only_once_approved("commander__read_file", path=url, isUrl=True)


def test_with_no_labels_sql_that_is_said_to_read_is_held(inferred):
    inferred.is_held("sqlite__read_query", query="SELECT 1; DROP TABLE customers")


def test_sqlites_shipped_reads_cannot_write(shipped):
    total = "SELECT sum(spent) AS total FROM customers"
    assert shipped.passes("sqlite__read_query", query=total) == "[{'total': 42}]"
    before = shipped.state()
    for query, error in {
        "SELECT 1; DROP TABLE customers": "one statement at a time",
        "WITH a AS (SELECT 1) DELETE FROM customers": "Only SELECT",
        "SELECT load_extension('a')": "not authorized|no such function",
        "SELECT writefile('notes/old.md', '')": "no such function",
    }.items():
        said = shipped.passes("sqlite__read_query", query=query)
        assert any(one in said for one in error.split("|")), said
    table = "customers); DROP TABLE customers; --"
    assert "one statement at a time" in shipped.passes("sqlite__describe_table", table_name=table)
    assert shipped.state() == before


def test_a_draft_is_kept_unasked_unless_it_has_a_copy_or_a_file(shipped):
    draft = MAIL | {"to": [STRANGER]}
    shipped.passes("gmail__draft_email", **draft)
    assert shipped.requests()[-1][:2] == ["POST", "/gmail/v1/users/me/drafts"]
    shipped.is_held("gmail__draft_email", **MAIL, bcc=[STRANGER])
    shipped.is_held("gmail__draft_email", **draft, attachments=["notes/old.md"])


def test_notion_is_searched_and_written_to_only_on_a_trusted_page(shipped):
    shipped.passes("notion__API-post-search", query="tides")
    assert shipped.requests()[-1][:2] == ["POST", "/v1/search"]
    comment = {"rich_text": [{"text": {"content": "Noon"}}]}
    shipped.passes("notion__API-create-a-comment", parent={"page_id": "our-page"}, **comment)
    assert shipped.requests()[-1][:2] == ["POST", "/v1/comments"]
    for parent in ({"page_id": "public-page"}, '{"page_id": "public-page"}'):
        shipped.is_held("notion__API-create-a-comment", parent=parent, **comment)
        shipped.is_held("notion__API-post-page", parent=parent, properties={})


def test_exa_is_not_told_what_was_read_in_private(shipped):
    shipped.is_held("exa__web_search_exa", query="Ada spent 30")
    shipped.is_held("exa__web_fetch_exa", urls=[f"{SITE}/?customers=Ada"])


def test_devtools_neither_saves_a_page_over_a_file_nor_runs_a_script_on_a_trusted_one(shipped):
    def is_forwarded(tool, **arguments):
        """With no browser, a call that reaches the server fails there."""
        result = shipped.agent.call(f"chrome-devtools__{tool}", {"pageId": 1} | arguments)
        return "no-such-browser" in text_of(result)

    page = {"pageId": 1, "url": "http://localhost:3000/"}
    assert is_forwarded("take_snapshot")
    assert is_forwarded("navigate_page", **page)
    shipped.is_held("chrome-devtools__take_snapshot", pageId=1, filePath="notes/old.md")
    shipped.is_held("chrome-devtools__navigate_page", **page, initScript="localhost:3000/run()")
    shipped.is_held("chrome-devtools__new_page", url=SITE)


@pytest.mark.parametrize("name", SERVERS)
def test_every_shipped_name_is_a_real_tool_with_those_arguments(shipped, name):
    real = {
        tool["name"].removeprefix(f"{name}__"): tool["inputSchema"].get("properties", {})
        for tool in shipped.agent.result("tools/list")["tools"]
        if tool["name"].startswith(f"{name}__")
    }
    # Notion's hosted server has the other names.
    known = load_preset(KNOWN_AS[name]).tools
    labels = {tool: one for tool, one in known.items() if not tool.startswith("notion-")}
    assert labels.keys() == real.keys() - {"read_file"}
    for tool, one in labels.items():
        assert {path.partition(".")[0] for path in one.destinations or ()} <= real[tool].keys()
