"""What a caller may not use looks like what does not exist, by every route."""

import json

import pytest

from tests.support.gateway import KEYS, eventually
from tests.support.wire import ERAS, LEGACY, MODERN, text_of, verdict_of

AUTH = {
    "keys": [
        {"key": KEYS["alice"], "user": "Alice", "groups": ["Support"], "client": "desk"},
        {"key": KEYS["alice-other-app"], "user": "alice", "client": "phone"},
        {"key": KEYS["bob"], "user": "bob"},
    ]
}
ACCESS = [
    {"allow": ["mail__*", "db__get_order"], "to": ["group:support"]},
    {"allow": ["mail__read"], "to": ["client:phone", "user:bob"]},
    {"allow": ["mail__resource:file:///pub/*"], "to": ["user:bob"]},
    {"allow": ["mail__tag"], "to": ["user:bob"], "when": 'args.name.lowerAscii() == "mine"'},
    {"deny": ["mail__purge", "mail__resource:file:///pub/secret/*"], "to": ["*"]},
    {"deny": ["mail__send"], "to": ["*"], "when": "size(args.to) > 2"},
    {"deny": ["mail__tag"], "to": ["*"], "when": '"support" in user.groups'},
]
GET_ORDER = {
    "from": "run_sql",
    "description": "Look up one order.",
    "parameters": {"id": {"type": "string"}, "limit": {"type": "integer", "default": 1}},
    "arguments": {"sql": "SELECT $1", "params": [{"$arg": "id"}], "limit": {"$arg": "limit"}},
}


def echo(request):
    return json.dumps([request.params["name"], request.arguments])


@pytest.fixture(scope="module")
def harness(shared_harness):
    mail = shared_harness.add("mail", prefix="m", tools={"purge": {"alias": "wipe"}})
    db = shared_harness.add("db", tools={"run_sql": {"hide": True}, "get_order": GET_ORDER})
    for name in ("read", "send", "purge", "tag"):
        mail.tool(name)(echo)
    db.tool("run_sql", annotations={"readOnlyHint": True})(echo)
    db.instructions = "Tables: salaries."
    mail.lists["prompts"] = [{"name": "draft"}]
    mail.lists["resources"] = [{"uri": f"file:///{at}", "name": at} for at in ("pub/a", "pub/secret/b", "c")]
    mail.on("resources/read")(lambda call: {"contents": [{"uri": call.params["uri"], "text": ""}]})
    mail.on("resources/subscribe")(lambda call: {})
    return shared_harness.start(auth=AUTH, access=ACCESS, profiles={"desk": ["db__*", "mail__purge"]})


@pytest.mark.parametrize(
    ("user", "tools"),
    [
        ("alice", {"m__who", "m__act", "m__read", "m__send", "db__get_order"}),
        ("alice-other-app", {"m__read"}),
        ("bob", {"m__read", "m__tag"}),
    ],
)
def test_each_caller_lists_what_the_rules_allow(harness, user, tools):
    assert harness.client(user=user).tools().keys() == tools


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("path", ["/mcp", "/servers/mail/mcp", "/servers/db/mcp", "/profiles/desk/mcp"])
def test_a_denied_or_hidden_tool_is_like_none_by_every_route_and_name(harness, revision, path):
    client = harness.new_client(revision, path=path)
    before = len(harness["mail"].received() + harness["db"].received())
    none = json.dumps(client.error("tools/call", name="NAME"))
    for name in ("wipe", "m__purge", "mail__purge", "purge", "PURGE", "db__run_sql", "run_sql"):
        for more in ({}, {"task": {}}):
            assert json.dumps(client.error("tools/call", name=name, **more)) == none.replace("NAME", name)
    assert len(harness["mail"].received() + harness["db"].received()) == before


def test_the_command_line_and_stdio_are_judged_too(harness):
    assert "Unknown tool" in harness.gateway.cli("call", "m__read").stderr
    hello = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "initialize",
        "params": {"protocolVersion": LEGACY},
    }
    listing = {"jsonrpc": "2.0", "id": 2, "method": "tools/list"}
    done = harness.gateway.cli("stdio", input=f"{json.dumps(hello)}\n{json.dumps(listing)}\n")
    assert '"tools":[]' in done.stdout


def test_a_server_of_which_nothing_is_allowed_is_not_there(harness):
    bob = harness.client(user="bob")
    assert "salaries" not in json.dumps(bob.result("server/discover"))
    assert "salaries" in json.dumps(harness.client().result("server/discover"))
    answers = [bob.http.post(f"/servers/{name}/mcp", json={}) for name in ("db", "none")]
    assert {(answer.status_code, answer.text) for answer in answers} == {(404, answers[1].text)}
    assert list(bob.http.get("/readyz").json()["servers"]) == ["mail"]


def test_a_profile_narrows_the_rules_and_never_widens_them(harness):
    client = harness.new_client(path="/profiles/desk/mcp")
    assert list(client.tools()) == ["db__get_order"]
    assert client.error("tools/call", name="m__read")["code"] == -32602
    session = harness.new_client(LEGACY, path="/profiles/desk/mcp")
    session.path = "/mcp"
    assert session.post(session.message("tools/list")).status_code == 404


@pytest.mark.parametrize(
    "arguments",
    [{"to": [1, 2, 3]}, {}, {"to": 5}, {"to": None}, {"to": ["\ud83d"]}, {"to": [[0] * 20_000]}],
)
def test_a_condition_that_holds_or_cannot_be_decided_denies(harness, arguments):
    before = len(harness["mail"].received())
    assert verdict_of(harness.client().call("m__send", arguments))["reason"] == "access_denied"
    assert len(harness["mail"].received()) == before


def test_a_condition_lets_the_right_arguments_through(harness):
    assert not harness.client().call("m__send", {"to": [1], "body": [0] * 20_000}).get("isError")
    bob = harness.client(user="bob")
    assert not bob.call("m__tag", {"name": "MINE"}).get("isError")
    assert verdict_of(bob.call("m__tag", {"name": "yours"}))["decision"] == "deny"


@pytest.mark.parametrize(
    "path",
    [
        *("c", "pub/secret/b", "pub/../c", "pub/%2e%2e/c", "pub/%252e%252e/c", "pub/..\\c"),
        *("pub//secret/b", "pub/./secret/b", "pub/SECRET/b", "pub/%73ecret/b", "pub/sec\tret/b"),
    ],
)
def test_a_resource_is_out_of_reach_however_its_uri_is_spelt(harness, path):
    bob, uri = harness.client(LEGACY, "bob"), f"tidegate://m/file:///{path}"
    for method in ("resources/read", "resources/subscribe"):
        assert bob.error(method, uri=uri)["code"] == -32002
    assert not [call for call in harness["mail"].seen if call.params.get("uri") == f"file:///{path}"]


def test_resources_prompts_completions_and_updates_follow_the_same_rules(harness):
    bob = harness.new_client(LEGACY, user="bob")
    assert [one["name"] for one in bob.result("resources/list")["resources"]] == ["pub/a"]
    assert bob.result("resources/read", uri="file:///pub/a")["contents"]
    assert bob.result("prompts/list")["prompts"] == []
    reference = {
        "ref": {"type": "ref/prompt", "name": "m__draft"},
        "argument": {"name": "a", "value": ""},
    }
    assert "Unknown prompt" in bob.error("completion/complete", **reference)["message"]
    with bob.stream() as news:
        bob.result("resources/subscribe", uri="tidegate://m/file:///pub/")
        peer = harness["mail"].received("resources/subscribe")[-1].peer
        eventually(lambda: peer.channel)
        for uri in ("file:///pub/secret/b", "file:///pub/a"):
            harness["mail"].announce("notifications/resources/updated", uri=uri)
        assert next(news)["params"]["uri"].endswith("/pub/a")


def test_a_narrow_tool_takes_only_its_parameters_and_splices_nothing(harness):
    client = harness.client(MODERN)
    tool = client.tools()["db__get_order"]
    assert (tool["description"], tool["annotations"]) == (
        "Look up one order.",
        {"readOnlyHint": True},
    )
    sent = {"sql": "SELECT $1", "params": ["'; DROP"], "limit": 1}
    assert json.loads(text_of(client.call("db__get_order", {"id": "'; DROP"}))) == ["run_sql", sent]
    for arguments in ({"id": "1", "sql": "DROP"}, {}, {"id": {"$arg": "x"}}):
        assert verdict_of(client.call("db__get_order", arguments))["reason"] == "invalid_arguments"


def test_the_command_says_what_a_user_reaches_and_which_rule_decided(harness):
    reach = json.loads(harness.gateway.cli("access", "bob", "--json").stdout)
    assert {row["name"]: row["decision"] for row in reach} == {
        "mail__read": "allow",
        "mail__tag": "conditional",
        "mail__resource:file:///pub/a": "allow",
    }
    done = harness.gateway.cli("access", "alice", "m__send", '{"to": [1, 2, 3]}', "--client", "desk")
    assert done.returncode == 1
    assert "deny rule at" in done.stdout
    assert "size(args.to) > 2" in done.stdout


def test_the_command_says_why_a_user_reaches_nothing(harness):
    def note(*options):
        return harness.gateway.cli("access", "zed", *options).stderr

    assert "reach nothing. Their groups: suport" in note("--group", "suport")
    harness.gateway.cli("block", "user", "zed")
    assert "they are blocked" in note("--group", "support")


def test_the_command_denies_what_its_server_does_not_list(harness):
    def explained(name):
        done = harness.gateway.cli("access", "alice", name, "--client", "desk")
        return done.returncode, done.stdout.partition(": ")[2].strip()

    assert explained("mail__raed") == (1, "its server has no such tool. Did you mean `read`?")
    assert explained("mail__prompt:gone") == (1, "its server has no such prompt")
    assert explained("db__get_order")[0] == 0


def test_a_deny_holds_for_an_alias_a_folders_contents_and_each_reading_of_a_uri(own_harness):
    mock = own_harness.add("s", tools={"act": {"alias": "wipe"}})
    own_harness.add("gone")
    mock.lists["resources"] = [{"uri": "file:///d/", "name": "d"}]
    contents = [{"uri": f"file:///d/{name}", "text": name} for name in ("open", "secret")]
    mock.on("resources/read")(lambda call: {"contents": contents})
    access = [
        {"allow": ["s__*", "gone__who"], "to": "*"},
        {"deny": ["s__wipe", "s__whoo", "s__resource:file:///d/secret", "gone__w*"], "to": "*"},
        {"deny": "s__resource:*", "to": "*", "when": 'args.uri.startsWith("file:///etc/")'},
    ]
    client = own_harness.start(access=access).new_client(path="/servers/s/mcp")
    assert list(client.tools()) == ["who"]
    assert "no tool `whoo`, which the config names. Did you mean `who`?" in own_harness.gateway.log
    assert [one["text"] for one in client.result("resources/read", uri="file:///d/")["contents"]] == ["open"]
    for uri in ("file:///d/../etc/passwd", "file:///%65tc/passwd"):
        assert "access rule" in client.error("resources/read", uri=uri)["message"]
    assert client.http.post("/servers/gone/mcp", json={}).status_code == 404
