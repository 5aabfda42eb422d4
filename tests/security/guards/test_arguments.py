"""The gateway is no stricter than the server, and its guards see what it forwards."""

import json
import re

import pytest

from tests.support.questions import FORMS, accept, call_answering, form, put
from tests.support.wire import ERAS, LEGACY, MODERN, text_of, verdict_of
from tidegate.catalog.public_names import safe_name
from tidegate.catalog.renamed_arguments import ArgumentRenaming
from tidegate.pipeline.call_guards import ON_CALL
from tidegate.security.guards.access import check_pin
from tidegate.security.guards.arguments import check_arguments, check_headers

TEXT, WHOLE, FLAG = ({"type": name} for name in ("string", "integer", "boolean"))
TOP, FILTER, TO = (safe_name(name, 64) for name in ("$top", "filter[id]", "@to"))


def closed(properties, *required):
    schema = {"type": "object", "properties": properties, "required": [*required]}
    return schema | {"additionalProperties": False}


TOOLS = {
    "find": closed({"query": TEXT, "limit": WHOLE, "word": {"pattern": r"^\w+$"}}, "query"),
    "push": closed({"force": FLAG, "depth": WHOLE, "options": closed({"dry_run": FLAG, "Force": TEXT})}),
    "odata": closed(
        {
            "$top": WHOLE,
            "where": closed({"filter[id]": WHOLE, "or": {"$ref": "#/properties/where"}}),
            "na\u200bme": {"enum": ["Re\u200bd", "Blue"]},
            "free": {"type": "object"},
        },
        "$top",
    ),
    "routed": closed({"$top": WHOLE | {"x-mcp-header": "Top"}}),
    "mail": closed({"@to": {"type": "array", "items": TEXT}, "reply_to": TEXT, "copies": WHOLE}),
}
FORCED = "has(args.force) && args.force == true || has(args.depth) && args.depth == 1"
WET = "has(args.options) && has(args.options.dry_run) && !args.options.dry_run"


@pytest.fixture(scope="module")
def harness(shared_harness):
    narrow = {"from": "odata", "parameters": {"n": WHOLE}, "arguments": {"$top": {"$arg": "n"}}}
    tools = {name: {"effect": "read"} for name in TOOLS} | {
        "mail": {"effect": "send", "destinations": ["@to", "reply_to"]},
        "first": narrow,
        "ask": {"effect": "read"},
    }
    mock = shared_harness.add("s", revisions=[MODERN], reads=[], tools=tools)
    for name, schema in TOOLS.items():
        mock.tool(name, inputSchema=schema)(lambda request: json.dumps(request.arguments))
    mock.tool("ask", inputSchema=closed({"$top": WHOLE}))(lambda request: put(request, form()))
    access = [
        {"allow": "*", "to": "*"},
        {"deny": "s__push", "to": "*", "when": f"{FORCED} || {WET}"},
        {"deny": "s__odata", "to": "user:bob", "when": 'args["$top"] > 10'},
    ]
    guard = {"always_tainted": ["user:bob"], "trusted": ["ann@example.com"]}
    return shared_harness.start(access=access, guard=guard)


def forwarded(harness, tool, arguments, revision=MODERN, user="alice", **params):
    result = harness.client(revision, user).call(f"s__{tool}", arguments, **params)
    assert not result.get("isError"), result
    return json.loads(text_of(result))


def reason(harness, tool, arguments, user="alice"):
    return verdict_of(harness.client(user=user).call(f"s__{tool}", arguments))["reason"]


def test_no_guard_reads_arguments_before_they_are_corrected():
    assert ON_CALL[: ON_CALL.index(check_arguments)] == (check_headers, check_pin)


@pytest.mark.parametrize("revision", ERAS)
def test_a_slip_is_corrected_for_the_server_and_the_audit(harness, revision):
    meant = {"query": revision, "limit": 5}
    assert forwarded(harness, "find", meant | {"limit": "5"}, revision) == meant
    assert json.dumps(meant) in json.dumps(harness.gateway.audit())


def test_a_key_that_the_schema_does_not_list_is_the_servers_to_decide(harness):
    assert forwarded(harness, "find", {"query": "a", "why": 1}) == {"query": "a", "why": 1}
    said = text_of(harness.client().call("s__find", {"qeury": "a"}))
    assert "`query` is required" in said and "the nearest name is `query`" in said


def test_where_dialects_of_patterns_differ_the_server_decides(harness):
    assert forwarded(harness, "find", {"query": "", "word": "Müller"})["word"] == "Müller"
    assert reason(harness, "find", {"query": "", "word": "a b"}) == "invalid_arguments"


def test_a_narrow_tool_stays_closed(harness):
    assert forwarded(harness, "first", {"n": "3"}) == {"$top": 3}
    assert reason(harness, "first", {"n": 3, "why": 1}) == "invalid_arguments"
    assert reason(harness, "first", {"n": True}) == "invalid_arguments"


@pytest.mark.parametrize(
    "arguments",
    [
        {"force": "yes"},
        {"options": '{"dry_run": "0"}'},
        {"force": "yes", "why": 10**3_000},
        {"options": {"Force": "\ud83d"}, "force": "yes"},
        {"Force": True},
        {"force": False, "FORCE": True},
        {"options": {"dryRun": False}},
        {"option\u017f": {"dry_run": False}},
    ],
)
def test_no_other_spelling_of_a_key_or_value_gets_past_a_condition(harness, arguments):
    assert reason(harness, "push", arguments) == "access_denied"


def test_a_condition_bars_only_what_it_could_misread(harness):
    arguments = {"force": False, "why": 1, "options": {"Force": "declared"}}
    assert forwarded(harness, "push", arguments) == arguments
    assert reason(harness, "push", {"depth": True}) == "invalid_arguments"


@pytest.mark.parametrize("path", ["/mcp", "/servers/s/mcp", "/search/mcp"])
def test_a_name_that_a_models_api_refuses_is_renamed_on_every_endpoint(harness, path):
    client = harness.new_client(path=path)
    if "search" in path:
        tools = client.call("search_tools", {"query": "odata"})["structuredContent"]["tools"]
    else:
        tools = client.tools().values()
    schema = next(one["inputSchema"] for one in tools if one["name"].endswith("odata"))
    assert [*schema["properties"]] == [TOP, "where", "name", "free"]
    assert schema["required"] == [TOP] and FILTER in schema["properties"]["where"]["properties"]


def test_listed_names_and_choices_are_mapped_back_only_where_the_schema_has_them(harness):
    free = {"name": "Red", TOP: 1}
    given = {TOP: "1", "where": json.dumps({"or": {FILTER: "2"}}), "name": "Red", "free": free}
    own = {"$top": 1, "where": {"or": {"filter[id]": 2}}, "na\u200bme": "Re\u200bd", "free": free}
    assert forwarded(harness, "odata", given) == forwarded(harness, "odata", own, LEGACY) == own
    batch = {"calls": [{"name": "s__odata", "arguments": given}]}
    harness.new_client(path="/search/mcp").call("call_tools", batch)
    assert len(harness["s"].received()) >= 3 and harness["s"].received()[-1].arguments == own


def test_both_names_are_refused_and_messages_use_the_listed_one(harness):
    for arguments in ({TOP: 1, "$top": 2}, {}, {"$top": "many"}):
        said = text_of(result := harness.client().call("s__odata", arguments))
        assert verdict_of(result)["reason"] == "invalid_arguments"
        assert f"`{TOP}`" in said and "$top" not in said


def test_the_config_uses_the_servers_own_names(harness):
    assert forwarded(harness, "odata", {TOP: "10"}, user="bob") == {"$top": 10}
    assert reason(harness, "odata", {TOP: "11"}, "bob") == "access_denied"
    assert forwarded(harness, "mail", {TO: '["ann@example.com"]'}, user="bob")
    assert reason(harness, "mail", {TO: ["eve@example.org"]}, "bob") == "untrusted_destination"
    sly = {TO: ["ann@example.com"], "replyTo": "eve@example.org"}
    assert reason(harness, "mail", sly, "bob") == "invalid_arguments"


def test_an_approval_covers_the_call_however_it_was_spelt(harness):
    slipped, own = {TO: '["dan@example.org"]', "copies": "2"}, {"@to": ["dan@example.org"]}
    held = verdict_of(harness.client(user="bob").call("s__mail", slipped))
    assert harness.gateway.cli("approvals", "approve", held["approval"]).returncode == 0
    assert forwarded(harness, "mail", own | {"copies": 2}, user="bob") == own | {"copies": 2}


def test_a_header_repeats_what_the_client_sent_and_then_what_is_forwarded(harness):
    client = harness.client()
    assert client.tools()["s__routed"]["inputSchema"]["properties"][TOP]["x-mcp-header"] == "Top"
    for name in (TOP, "$top"):
        sent = {"mcp-param-top": "+5"}
        assert forwarded(harness, "routed", {name: "+5"}, headers=sent) == {"$top": 5}
        assert harness["s"].received()[-1].headers["mcp-param-top"] == "5"
        refused = client.request("tools/call", sent, name="s__routed", arguments={name: 6})
        assert refused["error"]["code"] == -32020


def test_listed_names_never_collide_and_another_script_stays_readable():
    names = ["$top", TOP, "a", "a\u200b", "\u200ba", "", "x" * 65, "x" * 66, "城市"]
    renaming = ArgumentRenaming(closed({name: dict(TEXT) for name in names}))
    listed = renaming.listed_schema()["properties"]
    assert all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", name) for name in listed)
    assert [*renaming.to_upstream_arguments(dict.fromkeys(listed))] == names
    assert [*listed.values()][-1]["description"] == "城市"


@pytest.mark.parametrize("revision", ERAS)
def test_a_corrected_call_goes_through_its_later_rounds(harness, revision):
    client = harness.new_client(revision, FORMS)
    response = call_answering(client, "s__ask", lambda asked: accept(name="Ann"), {TOP: "5"})
    assert "Ann" in text_of(response["result"])
    assert [one.arguments for one in harness["s"].received()[-2:]] == [{"$top": 5}] * 2
