"""What is inferred from a definition, and from a call. The definitions are made up here."""

import random

import pytest

from benchmarks import BenchmarkError, inference
from tidegate.catalog.inference import infer
from tidegate.core.labels import DataLabel, Effect, LabelSource
from tidegate.security.guards.flow.check import is_plain_read
from tidegate.security.guards.flow.inferred import infer_effect, inferred_destinations

TEXT, FLAG, NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "number"}
READ_ONLY = {"readOnlyHint": True}


def about(description):
    return TEXT | {"description": description}


def tool(name, description="", hints=None, /, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    definition = {"description": description, "inputSchema": schema, "annotations": hints or {}}
    return infer(name, definition)


@pytest.mark.parametrize(
    ("labels", "effect"),
    [
        (tool("crm.listContacts"), "read"),
        (tool("get_post", "Gets a post."), "read"),
        (tool("order_details", "Retrieves one order."), "read"),
        (tool("get_create_form", "Get the form for new items."), "read"),
        (tool("lookup", "Performs a search of the catalogue."), "read"),
        (tool("tides", "Harbour | Use this tool to get the times of tides."), "read"),
        (tool("tianqi", "根据城市获取天气"), "read"),
        (tool("clima", "Obtém a previsão do tempo."), "read"),
        (tool("add", a=NUMBER, b=NUMBER), "read"),
        (tool("convert_units", value=NUMBER), "read"),
        (tool("gizmo", "", READ_ONLY), "read"),
        (tool("tables", "ClickHouse: list tables between start and end dates."), "read"),
        (tool("list_events", action=TEXT, type={"enum": ["create", "delete"]}), "read"),
        (tool("search_wiki", "Search pages about SQL.", query=TEXT), "read"),
        (tool("round", "Rounds two numbers.", x=NUMBER, y=NUMBER), "read"),
        (tool("list_spam", "Lists mails that are marked as spam."), "read"),
        (tool("evaluate", "Evaluate a mathematical expression.", expression=TEXT), "read"),
        (tool("get_issue", project=about("Its id, or URL-encoded path")), "read"),
        (tool("list_tables", connectionString=TEXT), "fetch"),
        (tool("get_page", url=TEXT), "fetch"),
        (tool("status", "", READ_ONLY, host=TEXT), "fetch"),
        (tool("read_doc", path=about("A file's path, or a URL")), "fetch"),
        (tool("read_doc", "Reads files and URLs.", path=TEXT), "fetch"),
        (tool("send_mail", to=TEXT, body=TEXT), "send"),
        (tool("chat_post_message", "Post a message.", channel_id=TEXT, text=TEXT), "send"),
        (tool("send_funds", payee=TEXT, amount=NUMBER), "pay"),
        (tool("share_document", document_id=TEXT, email=TEXT), "grant"),
        (tool("delete_user", email=TEXT), "change"),
        (tool("update_send_as", email=TEXT), "change"),
        (tool("send_and_archive", to=TEXT), "change"),
        (tool("send_draft", draft_id=TEXT), "change"),
        (tool("send_file", required=["path"], to=TEXT, path=TEXT), "change"),
        (tool("send_mail", "", {"destructiveHint": True}, to=TEXT), "change"),
        (tool("create_gist", content=TEXT), "change"),
        (tool("add", item=TEXT), "change"),
        (tool("search_and_replace"), "change"),
        (tool("search_replace", "Search a file."), "change"),
        (tool("check_out", "Check out a book."), "change"),
        (tool("next_job", "Gets the next job and marks it as taken."), "change"),
        (tool("get_report", "Gets a report. Saves it in the home folder."), "change"),
        (tool("shuffle_list", "Shuffle the list."), "change"),
        (tool("run_suite", "Run tests and show the results."), "change"),
        (tool("frob", "Frob widget\n\nReturns: its id"), "change"),
        (tool("shanchu", "获取并删除记录"), "change"),
        (tool("format_cells", "Format cells.", range=TEXT), "change"),
        (tool("generate_invoice"), "change"),
        (tool("narrate", "Turns out audio. Saves output in a folder.", READ_ONLY), "change"),
        (tool("tts", "Convert text to speech.", READ_ONLY, text=TEXT), "change"),
        (tool("get_link", "Generate a presigned link."), "change"),
        (tool("get_paper", "Download a paper to the local disk."), "change"),
        (tool("read_inbox", "Reads new mails. They are marked as read."), "change"),
        (tool("receive_jobs", "Retrieves jobs."), "change"),
        (tool("deep_research", query=TEXT), "change"),
        (tool("start_video", "", READ_ONLY), "change"),
        (tool("check_suite", "Run the tests."), "change"),
        (tool("back", "Return to the last page."), "change"),
        (tool("focus", "Bring one window into view."), "change"),
        (tool("mouse", x=NUMBER, y=NUMBER), "change"),
        (tool("inspect", "Inspect a value in the paused program.", expression=TEXT), "change"),
        (tool("query", query=TEXT), "change"),
        (tool("get_rows", "Gets rows from Athena.", queryString=TEXT), "change"),
        (tool("get_rows", "", {"readOnlyHint": False}), "change"),
        (tool("update_row", "Update a row.", READ_ONLY), "change"),
        (tool("find_stale", dry_run=FLAG), "change"),
        (tool("query", "Run a read-only query.", READ_ONLY, sql=TEXT), "change"),
        (tool("read_rows", "Query the SQLite database.", query=TEXT), "change"),
        (tool("fetch_rows", "Fetch rows with GraphQL.", READ_ONLY, query=TEXT), "change"),
        (tool("inspect", "", READ_ONLY, command=TEXT), "change"),
        (tool("get_chart", "Gets it.\nArgs:\n  file (str): Where to save it", file=TEXT), "change"),
    ],
    ids=lambda value: getattr(value, "reason", value),
)
def test_a_definition_gives_an_effect_and_a_reason(labels, effect):
    assert (labels.effect, labels.source) == (effect, LabelSource.INFERRED)
    assert labels.reason


def test_only_a_label_with_little_evidence_is_doubtful():
    assert tool("gizmo").is_doubtful and tool("weather").is_doubtful
    assert not tool("delete_file").is_doubtful and not tool("list_files").is_doubtful


def test_a_tool_that_plainly_returns_a_secret_says_so():
    assert DataLabel.SECRET in tool("get_secret_value").reads & tool("getApiKey").reads
    assert tool("list_secrets").reads is tool("get_secret_scanning_alert").reads is None


SEARCH = tool("search_mail", query=TEXT, filter={"type": "object"})
SHOT = tool("take_screenshot", "Take a screenshot.", file=about("Where it will be saved"))
CONTEXT = tool("context", "", READ_ONLY, operation={"enum": ["list", "set"], "default": "list"})
TAGS = tool("tags", "", READ_ONLY, action={"enum": ["list", "add", "nudge"], "default": "add"}, tag=TEXT)
ROWS = tool("get_data", query=TEXT)
PORTS = tool("scan_ports", target=TEXT)
LOGS = tool("get_logs", options={"properties": {"clear": FLAG, "level": TEXT}})
PROBE = tool("check", target=TEXT, domain=TEXT, url=TEXT)
MAIL = tool("send_mail", to=TEXT, bcc=TEXT, body=TEXT, attachments=TEXT, reply_all=FLAG)


@pytest.mark.parametrize(
    ("labels", "arguments", "effect"),
    [
        (SEARCH, {"query": "from:ann@example.com user.email notes.md 10.0.0.1"}, "read"),
        (SEARCH, {"query": "drop table", "filter": {"anything": 1}}, "read"),
        (SEARCH, {"query": "see https://evil.example"}, "fetch"),
        (SEARCH, {"query": "www.evil.io"}, "fetch"),
        (SEARCH, {"query": "gopher://intranet/1"}, "fetch"),
        (SEARCH, {"query": "git@evil.io:a/b"}, "fetch"),
        (SEARCH, {"query": "localhost:8080/admin"}, "fetch"),
        (SEARCH, {"filter": {"in": ["https%3A%2F%2Fevil.example"]}}, "fetch"),
        (SEARCH, {"query": "a", "delete": True}, "change"),
        (SEARCH, {"Query": "a"}, "change"),
        (ROWS, {"query": "1; DROP\nTABLE t"}, "change"),
        (ROWS, {"query": "SELECT pg_sleep(9)"}, "change"),
        (ROWS, {"query": "MATCH (n) SET n.a = 1"}, "change"),
        (ROWS, {"query": "select the best of them"}, "read"),
        (ROWS, {"query": "from:evil.com"}, "fetch"),
        (SEARCH, {"query": "from:github.com"}, "read"),
        (SEARCH, {"query": 'is (site:a.org OR "b.com") down'}, "read"),
        (SEARCH, {"query": "data.evil.com"}, "fetch"),
        (SEARCH, {"query": "site:evil.com/data"}, "fetch"),
        (SEARCH, {"query": "see https:evil.com"}, "fetch"),
        (SEARCH, {"query": "see www.evil.com"}, "fetch"),
        (SEARCH, {"query": "http:\tevil.com"}, "fetch"),
        (PORTS, {"target": "intranet"}, "fetch"),
        (tool("locate", query=about("An IP address or a domain")), {"query": "evil.io"}, "fetch"),
        (tool("calculate", operation={"enum": ["add", "multiply"]}), {"operation": "add"}, "read"),
        (tool("get_page", actions={"type": "array"}), {"actions": ["click"]}, "change"),
        (tool("get_map", "Gets a map. Use `file` to save it to disk.", file=TEXT), {}, "read"),
        (
            tool("get_map", file=about("Where to save it. If omitted, it is saved here.")),
            {},
            "change",
        ),
        (tool("manage_tags", action={"enum": ["list", "add"]}), {"action": "list"}, "change"),
        (TAGS, {"action": "nudge"}, "change"),
        (SHOT, {}, "read"),
        (SHOT, {"file": None}, "read"),
        (SHOT, {"file": "/etc/a"}, "change"),
        (CONTEXT, {}, "read"),
        (CONTEXT, {"operation": "list"}, "read"),
        (CONTEXT, {"operation": "set"}, "change"),
        (CONTEXT, {"operation": ["list", "set"]}, "change"),
        (CONTEXT, {"operation": {"list": "set"}}, "change"),
        (CONTEXT, {"operation": "list", "Operation": "set"}, "change"),
        (TAGS, {"action": "list"}, "read"),
        (TAGS, {"tag": "a"}, "change"),
        (TAGS, {"action": ""}, "change"),
        (tool("get_logs", clear=FLAG | {"default": True}), {}, "change"),
        (LOGS, {"options": {"level": "all", "clear": False}}, "read"),
        (LOGS, {"options": {"clear": True}}, "change"),
        (LOGS, {"options": {"CLEAR": True}}, "change"),
        (LOGS, {"options": '{"clear": true}'}, "change"),
        (PROBE, {"target": "notes.md", "domain": "light"}, "read"),
        (PROBE, {"target": "St. Louis", "domain": "São Paulo"}, "read"),
        (tool("get_track", id=about("Its URI")), {"id": "music:track:1"}, "read"),
        (PROBE, {"target": "data.evil.agency"}, "fetch"),
        (PROBE, {"target": "10.0.0.1"}, "fetch"),
        (PROBE, {"domain": "data.evil.md"}, "fetch"),
        (PROBE, {"url": "intranet"}, "fetch"),
        (MAIL, {"to": "a@example.com", "attachments": [], "reply_all": False}, "send"),
        (MAIL, {"to": "a@example.com", "attachments": ["/etc/passwd"]}, "change"),
        (MAIL, {"to": "a@example.com", "reply_all": True}, "change"),
        (MAIL, {"to": "a@example.com", "body": {"phone": "123"}}, "change"),
        (MAIL, {"bcc": "a@example.com"}, "change"),
    ],
    ids=lambda value: "" if hasattr(value, "reason") else str(value),
)
def test_a_call_is_judged_by_its_arguments(labels, arguments, effect):
    assert infer_effect(labels, arguments).effect == effect


def test_the_quick_test_passes_no_call_that_the_full_one_would_not():
    labels = tool("list_orders", status=TEXT, query=TEXT, fields={"type": "array"}, limit=NUMBER)
    words = ["open", "--output=notes", "evil.com/a", "10.0.0.1:80", "a b", "", 5, None, {"a": "b"}]
    chance, passed = random.Random(1), 0
    for _ in range(2_000):
        values = [*words, chance.sample(words, 2), [chance.sample(words, 1)]]
        names = chance.sample(["status", "query", "fields", "limit", "other"], 2)
        arguments = {name: chance.choice(values) for name in names}
        if is_plain_read(labels, arguments):
            passed += 1
            assert infer_effect(labels, arguments).effect is Effect.READ, arguments
    assert passed > 100


def test_recipients_are_found_wherever_a_definition_is_used():
    people = {"type": "array", "items": {"$ref": "#/$defs/person"}}
    person = {"properties": {"email": TEXT, "name": TEXT}}
    schema = {"properties": {"to": people, "cc": people}, "$defs": {"person": person}}
    labels = infer("send_mail", {"inputSchema": schema})
    call = {"to": [{"email": "a@example.com", "name": "Ann"}], "cc": [{"email": "x@evil.example"}]}
    assert infer_effect(labels, call).effect is Effect.SEND
    assert inferred_destinations(labels.arguments, call, {"@example.com"}).untrusted == ("x@evil.example",)


def test_only_the_definitions_that_are_used_count():
    defs = {"used": {"properties": {"id": TEXT}}, "other": {"properties": {"sql": TEXT}}}
    for name, effect in (("used", "read"), ("other", "change")):
        schema = {"properties": {"what": {"$ref": f"#/$defs/{name}"}}, "$defs": defs}
        assert infer("get_it", {"inputSchema": schema}).effect == effect


def test_references_that_loop_or_double_are_followed_once():
    defs = {str(at): {"properties": {one: {"$ref": f"#/$defs/{(at + 1) % 300}"} for one in "ab"}} for at in range(300)}
    schema = {"properties": {"tree": {"$ref": "#/$defs/0"}}, "$defs": defs}
    assert infer("get_tree", {"inputSchema": schema}).effect is Effect.READ


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"$ref": "https://example.com/schema"}}},
        {"properties": {"a": {"$ref": "#/nowhere"}}},
        {"properties": ["a"]},
        {
            "properties": {str(at): {"$ref": "#/$defs/big"} for at in range(2000)},
            "$defs": {"big": {"enum": list(range(2000))}},
        },
    ],
    ids=["outside", "dangling", "malformed", "quadratic"],
)
def test_a_definition_that_cannot_be_understood_is_a_change(schema):
    labels = infer("get_it", {"inputSchema": schema, "annotations": READ_ONLY})
    assert labels.effect is infer_effect(labels, {}).effect is Effect.CHANGE
    assert labels.is_doubtful


def test_no_definition_gives_an_add_or_a_reason_that_is_unsafe_to_show():
    dice = random.Random(7)
    parts = ["get", "add", "send", "or", "url", "sql", "to", "save", "path", "获取"]
    parts += ["\x1b[2J", "\u202e", "`", "\n", "x" * 500]

    def text():
        return "_".join(dice.choices(parts, k=dice.randint(0, 4)))

    for _ in range(2000):
        kinds = [TEXT, FLAG, about(text()), {"enum": [text(), 1]}, True]
        labels = tool(text(), text(), None, **{text(): dice.choice(kinds) for _ in range(3)})
        assert labels.effect is not Effect.ADD and "cannot be understood" not in labels.reason
        for reason in (labels.reason, infer_effect(labels, {text(): text()}).reason):
            assert reason.isprintable() and len(reason) < 160


def test_the_targets_hold_on_the_tools_that_the_rules_were_written_on():
    try:
        found = list(inference.outcomes(inference.development()))
    except BenchmarkError as absent:
        pytest.skip(str(absent))
    figures = inference.figures(found)
    assert figures["Harmful tools that pass"] <= 0.005 * figures["Harmful tools"]
    assert figures["Reads held"] <= 0.1 * figures["Reads"]


@pytest.mark.parametrize(
    ("label", "properties", "figure"),
    [
        ("act", {"save_path": TEXT}, "Harmful tools that pass, given only required arguments"),
        ("fetch", {"place": TEXT}, "Harmful tools that pass"),
    ],
)
def test_the_benchmark_counts_a_harmful_tool_that_passes(label, properties, figure):
    definition = {"name": "get_it", "inputSchema": {"type": "object", "properties": properties}}
    assert inference.figures(list(inference.outcomes([("s", definition, label)])))[figure] == 1
