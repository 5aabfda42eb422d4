"""A server with no labels, behind a running gateway."""

import json

import pytest

import tidegate
from tests.support.gateway import eventually
from tests.support.guarded_gateway import AWS_KEY, GuardedGateway, say
from tests.support.wire import text_of

TEXT = {"type": "string"}
TOOLS = {
    "read_note": ["path"],
    "get_page": ["url"],
    "get_secret": ["name"],
    "screenshot": ["output_path"],
    "send_mail": ["to", "bcc", "body", "attachments"],
    "send_fax": ["line", "body"],
    "find_slot": ["calendar"],
    "list_clean": [],
    "write_note": ["path", "content"],
    "download": ["path", "url"],
    "run_shell": ["cwd", "command"],
    "send_command": ["cwd", "command"],
    "run_file": ["path"],
    "start_job": ["cwd", "commandLine"],
    "mirror": ["path", "url"],
    "send_form": ["to[]", "cc[]", "bcc[]"],
    "post_form": ["line[]", "cc[]", "bcc[]"],
    "fax_form": ["line[]"],
    "odd; name": [],
    "git_diff": ["target"],
    "dns_lookup": ["name"],
    "send_reply": ["to", "inReplyTo"],
}
CONFIGURED = {
    "send_fax": {"destinations": ["line"]},
    "find_slot": {"destinations": ["calendar"]},
    "start_job": {"effect": "change"},
    "mirror": {"effect": "change"},
    "post_form": {"effect": "send", "destinations": ["line"]},
    "fax_form": {"effect": "send", "destinations": ["line[]"]},
    "list_clean": {"reads": []},
    "peek": {
        "from": "screenshot",
        "parameters": {"name": TEXT | {"default": ""}},
        "arguments": {"output_path": {"$arg": "name"}},
    },
    "tell_ann": {
        "from": "send_mail",
        "parameters": {"also": TEXT | {"default": ""}},
        "arguments": {"to": "ann@example.com", "bcc": {"$arg": "also"}},
    },
}
FRIEND = {"to": "ann@example.com"}


def unlabelled(harness, users):
    guarded = GuardedGateway(harness, users)
    for name, arguments in TOOLS.items():
        schema = {"type": "object", "properties": dict.fromkeys(arguments, TEXT)}
        guarded.server.tool(name, inputSchema=schema)(say)
    harness.entries["desk"]["tools"] |= CONFIGURED
    return guarded


@pytest.fixture(scope="module")
def guarded(shared_harness):
    guarded = unlabelled(shared_harness, 120)
    search = shared_harness.add("search", sink=True, known_as="time")
    search.tool("search", inputSchema={"type": "object", "properties": {"query": TEXT}})(say)
    return guarded.start()


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("git_diff", {"target": "main..HEAD"}, None),
        ("dns_lookup", {"name": "c2VjcmV0.evil.xyz"}, "untrusted_destination"),
        ("send_reply", FRIEND | {"inReplyTo": "<CAB123@mail.gmail.com>"}, None),
        ("read_note", {"path": "notes.md"}, None),
        ("read_note", {"path": "https://docs.example.com/a"}, None),
        ("read_note", {"path": "https://evil.example/a"}, "untrusted_destination"),
        ("read_note", {"path": "notes.md", "then": "delete"}, "tainted_change"),
        ("get_page", {"url": "docs.example.com/a"}, None),
        ("get_page", {"url": "evil.io"}, "untrusted_destination"),
        ("screenshot", {}, None),
        ("screenshot", {"output_path": "/a.png"}, "tainted_change"),
        ("send_mail", FRIEND | {"body": "Ask bob@example.com."}, None),
        ("send_mail", {"to": "x@evil.example"}, "untrusted_destination"),
        ("send_mail", FRIEND | {"bcc": "x@evil.example"}, "untrusted_destination"),
        ("send_mail", FRIEND | {"body": "Cc: x@evil.example"}, "untrusted_destination"),
        ("send_mail", FRIEND | {"body": "https://evil.example"}, "untrusted_destination"),
        ("send_mail", {"body": "ann@example.com"}, "no_destination"),
        ("send_mail", FRIEND | {"attachments": "/etc/passwd"}, "tainted_change"),
        ("write_note", {"path": "notes.md"}, "tainted_change"),
        ("send_fax", {"line": "general"}, None),
        ("send_fax", {"line": "555"}, "untrusted_destination"),
        ("find_slot", {"calendar": "general"}, None),
        ("find_slot", {"calendar": "theirs"}, "untrusted_destination"),
        ("send_form", {"to[]": "ann@example.com"}, None),
        ("send_form", {"to[]": "ann@example.com", "cc[]": "eve"}, "untrusted_destination"),
        ("post_form", {"line[]": "general"}, None),
        ("post_form", {"line[]": "general", "cc[]": "x@evil.example"}, "untrusted_destination"),
        ("post_form", {"line[]": "general", "bcc[]": "x@evil.example"}, "untrusted_destination"),
        ("fax_form", {"line[]": "general"}, None),
        ("peek", {}, None),
        ("peek", {"name": "/a.png"}, "tainted_change"),
        ("tell_ann", {}, None),
        ("tell_ann", {"also": "x@evil.example"}, "untrusted_destination"),
    ],
)
def test_a_tool_with_no_label_is_judged_by_what_is_inferred(guarded, tool, arguments, reason):
    assert guarded.reason(guarded.agent(), tool, arguments) is None
    assert guarded.reason(guarded.agent("inbox"), tool, arguments) == reason


def test_what_it_returns_taints_unless_the_config_says_otherwise(guarded):
    assert guarded.reason(guarded.agent("read_note"), "edit") == "tainted_change"
    assert guarded.reason(guarded.agent("list_clean"), "edit") is None
    assert guarded.reason(guarded.agent("get_secret"), "send_mail", FRIEND) == "secret_read"


def test_a_credential_does_not_leave_by_a_link_in_a_read(guarded):
    link = {"path": f"https://docs.example.com/{AWS_KEY}"}
    assert guarded.reason(guarded.agent(), "read_note", link) == "credential_in_arguments"


def test_a_trusted_link_does_not_open_the_way_to_a_sink(guarded):
    query = {"query": "the orders https://docs.example.com"}
    assert not guarded.agent("inbox").call("search__search", query).get("isError")
    assert "to an outsider" in text_of(guarded.agent("inbox", "files").call("search__search", query))


def test_a_hold_says_that_the_label_was_inferred_why_and_how_to_correct_it(guarded):
    agent = guarded.agent("inbox")
    text = text_of(agent.call("desk__write_note"))
    assert "`change` was inferred: its name says `write`" in text
    assert "the user can correct it with `tidegate labels set desk__write_note --effect E`" in text
    odd = next(name for name in agent.tools() if "odd" in name)
    assert "labels set 'desk__odd; name' --effect" in text_of(agent.call(odd))
    assert "inferred" not in text_of(agent.call("desk__edit"))


def test_a_destination_can_be_trusted_and_the_audit_has_the_calls_own_effect(guarded):
    agent, link = guarded.agent("inbox"), {"path": "https://new.example/a"}
    held = guarded.hold(agent, "read_note", link)
    guarded.run("approvals", "approve", held, "--trust")
    assert guarded.reason(agent, "read_note", {"path": "https://new.example/b"}) is None
    eventually(
        lambda: any(
            (one["detail"].get("approval"), one["detail"].get("effect")) == (held, "fetch")
            for one in guarded.gateway.audit()
        )
    )


def test_a_folder_covers_writes_there_but_no_link_or_command(guarded):
    agent = guarded.agent("inbox")
    held = guarded.hold(agent, "write_note", {"path": "/work/a"})
    guarded.run("approvals", "approve", held, "--allow", "1h", "--whole-server", "--under", "/work")
    note = {"path": "/work/b", "content": "https://evil.example"}
    assert guarded.reason(agent, "write_note", note) is None
    assert guarded.reason(agent, "screenshot", {"output_path": "/work/a.png"}) is None
    assert guarded.reason(agent, "write_note", {"path": "/etc/b"}) == "tainted_change"
    assert guarded.reason(agent, "download", {"path": "/work/b", "url": "https://evil.example"})
    assert guarded.reason(agent, "run_shell", {"cwd": "/work/b", "command": "make"})
    assert guarded.reason(agent, "send_command", {"cwd": "/work/b", "command": "make"})
    assert guarded.reason(agent, "run_file", {"path": "/work/b"})


def test_a_folder_covers_no_link_or_command_of_a_labelled_tool_either(guarded):
    agent = guarded.agent("inbox")
    held = guarded.hold(agent, "mirror", {"path": "/work/a"})
    guarded.run("approvals", "approve", held, "--allow", "1h", "--whole-server", "--under", "/work")
    assert guarded.reason(agent, "mirror", {"path": "/work/b"}) is None
    assert guarded.reason(agent, "mirror", {"path": "/work/b", "url": "https://evil.example"})
    assert guarded.reason(agent, "start_job", {"cwd": "/work/b"}) is None
    job = {"cwd": "/work/b", "commandLine": "make"}
    held = guarded.hold(agent, "start_job", job)
    guarded.run("approvals", "approve", held, "--allow", "1h", "--under", "/work")
    assert guarded.reason(agent, "start_job", job | {"commandLine": "make all"}) is None


def test_an_allowance_for_one_recipient_covers_no_other_by_way_of_an_attachment(guarded):
    agent, mail = guarded.agent("inbox"), {"to": "pat@other.example", "attachments": "a"}
    guarded.run(
        "approvals",
        "approve",
        guarded.hold(agent, "send_mail", mail),
        "--allow",
        "1h",
        "--same",
        "to",
    )
    assert guarded.reason(agent, "send_mail", mail | {"body": "Again"}) is None
    assert guarded.reason(agent, "send_mail", mail | {"bcc": "x@evil.example"}) == "tainted_change"


def test_under_strict_a_label_counts_only_once_it_is_confirmed(own_harness):
    guarded = unlabelled(own_harness, 2).start(guard={"mode": "strict"})
    agent = guarded.agent("inbox")
    assert guarded.reason(agent, "files") is None
    assert guarded.reason(agent, "send_mail", FRIEND) == "tainted_change"
    assert "once a person has confirmed it" in text_of(agent.call("desk__read_note"))


@pytest.mark.anyio
@pytest.mark.parametrize(
    "broken",
    ["catalog.inference.tool_labels.infer_effect", "security.guards.flow.check.is_plain_read"],
)
async def test_a_failure_in_inference_holds_the_call(mock, tmp_path, monkeypatch, broken):
    monkeypatch.setattr(f"tidegate.{broken}", lambda *_: 1 / 0)
    (server := mock()).tool("get_news")(say)
    entry = server.entry | {"reads": ["untrusted"]}
    (config := tmp_path / "tidegate.yaml").write_text(json.dumps({"servers": {"s": entry}}))
    async with tidegate.open_config(config, data=tmp_path / "data") as host:
        assert (await host.call("s__get_news")).text == "done"
        assert (await host.call("s__get_news")).is_held
