"""`tidegate labels` and `labels set`"""

import json
import os
from pathlib import Path

import pytest

from tests.support.gateway import Gateway, command
from tests.support.mock import MockServer
from tests.support.wire import WireClient, verdict_of

TEXT = {"type": "string"}
LONG = "summarise.the_quarterly_report_for_every_department_and_region"
BARE = {"TIDEGATE_CONFIG": ""}


@pytest.fixture(scope="module")
def sample_server():
    def taking(**properties):
        return {"type": "object", "properties": properties}

    nested = taking(message=taking(to={"type": "array", "items": {"$ref": "#/$defs/person"}}))
    tools = {
        "list_orders": {"annotations": {"readOnlyHint": True}},
        "send_email": {"inputSchema": taking(to=TEXT, body=TEXT)},
        "zork": {"inputSchema": nested | {"$defs": {"person": taking(address=TEXT)}}},
        "clock": {},
        LONG: {},
    }
    with MockServer() as server:
        for name, definition in tools.items():
            server.tool(name, **definition)(lambda request: "done")
        yield server


@pytest.fixture
def gateway(tmp_path, sample_server):
    tools = {"clock": {"effect": "read", "reads": [], "approve": "always", "alias": "now"}}
    entry = {"url": sample_server.entry["url"], "tools": tools, "prefix": "d"}
    return Gateway(tmp_path / "gateway", {"desk": entry})


def listed(gateway, *arguments, **options):
    done = gateway.cli("labels", *arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return {row["tool"]: row for row in json.loads(done.stdout)}


def label(gateway, name, effect, *more, **options):
    return gateway.cli("labels", "set", name, "--effect", effect, *more, **options)


def written(gateway):
    return json.loads(gateway.config.read_text())["servers"]["desk"]["tools"]


def test_each_tool_is_shown_with_its_labels_source_and_reason_and_nobody_is_tainted(gateway):
    rows = listed(gateway)
    assert rows["clock"] == {
        "name": "desk__clock",
        "server": "desk",
        "tool": "clock",
        "public_name": "now",
        "effect": "read",
        "counts_as": "read",
        "destinations": [],
        "reads": [],
        "approve": True,
        "source": "config",
        "reason": "set for this tool in the config",
        "doubtful": False,
    }
    zork = rows["zork"]
    assert (zork["effect"], zork["source"], zork["doubtful"]) == ("change", "inferred", True)
    (line,) = [one for one in gateway.cli("labels", "desk").stdout.splitlines() if "zork" in one]
    assert "inferred, doubtful" in line and line.endswith(zork["reason"])
    assert json.loads(gateway.cli("taint", "--json").stdout) == []


def test_in_strict_mode_an_inferred_read_is_shown_as_a_change_until_it_is_confirmed(gateway):
    gateway.configure(gateway.servers, guard={"mode": "strict"})
    assert "read (counts as change)" in gateway.cli("labels").stdout
    label(gateway, "desk__list_orders", "read")
    assert listed(gateway)["list_orders"]["counts_as"] == "read"


def test_a_server_that_cannot_be_listed_is_named_and_costs_only_itself(gateway):
    gateway.configure(gateway.servers | {"broken": command(["sh", "-c", "exit 3"])})
    done = gateway.cli("labels", "--json")
    assert done.returncode == 1 and len(json.loads(done.stdout)) == 5
    assert "broken could not be listed: it exited with status 3" in done.stderr
    assert len(listed(gateway, "desk")) == 5
    assert "Did you mean `desk`?" in gateway.cli("labels", "dsek").stderr
    done = label(gateway, "broken__wipe", "change")
    assert done.returncode == 0 and "could not be checked" in done.stderr


def test_a_server_that_starts_only_in_the_running_gateway_is_listed_from_there(tmp_path, sample_server):
    entry = {"url": sample_server.entry["url"], "headers": {"X-Key": "${ONLY_THERE}"}}
    with Gateway(tmp_path, {"desk": entry}, env={"ONLY_THERE": "a-secret-value"}) as gateway:
        gateway._env.pop("ONLY_THERE")
        assert label(gateway, "desk__zork", "read").returncode == 0
        assert listed(gateway)["zork"]["source"] == "config"


def test_a_correction_ends_the_holds_of_a_running_gateway_and_is_audited(gateway):
    with gateway, WireClient(gateway) as client:
        client.call("d__list_orders")
        assert verdict_of(client.call("d__zork"))["decision"] == "hold"
        done = label(gateway, "desk__zork", "read", env=BARE)
        assert done.returncode == 0, done.stderr
        assert not client.call("d__zork").get("isError")
        (record,) = [one for one in gateway.audit() if "labels.set" in json.dumps(one)]
    assert "desk__zork" in json.dumps(record)


@pytest.mark.parametrize(("name", "tool"), [("d__zork", "zork"), ("now", "clock"), (None, LONG)])
def test_a_tool_can_be_named_as_clients_see_it(gateway, name, tool):
    label(gateway, name or listed(gateway)[tool]["public_name"], "change")
    assert written(gateway)[tool]["effect"] == "change"


def test_a_tool_that_was_pinned_can_be_labelled_though_this_command_is_not_shown_it(tmp_path, mock):
    server = mock()
    server.tool("zork")(lambda request: "")
    gateway = Gateway(tmp_path, {"desk": server.entry})
    listed(gateway)
    server.lists["tools"] = [one for one in server.lists["tools"] if one["name"] != "zork"]
    assert "zork" not in listed(gateway)
    assert "could not be checked" in label(gateway, "desk__zork", "read").stderr
    assert written(gateway) == {"zork": {"effect": "read"}}


def test_confirming_an_inferred_send_keeps_its_destinations(gateway):
    label(gateway, "desk__send_email", "send")
    assert written(gateway)["send_email"] == {"effect": "send", "destinations": ["to"]}


def test_a_destination_is_followed_through_lists_and_references(gateway):
    label(gateway, "desk__zork", "send", "--destination", "message.to[].address")
    assert listed(gateway)["zork"]["destinations"] == ["message.to.address"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["desk__zrok", "read"], "Did you mean `desk__zork`?"),
        (["dsek__zork", "read"], "Did you mean `desk`?"),
        (["desk__zork", "send", "--destination", "message.to.adress"], "`message.to.address`?"),
        (["desk__zork", "send", "--destination", "x"], "It has: message."),
        (["desk__zork", "read", "--destination", "message"], "A `read` has no destination"),
        (["desk__clock", "send", "--destination", "a..b"], "is no path to an argument"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(gateway, arguments, said):
    before = gateway.config.read_bytes()
    done = label(gateway, *arguments)
    assert done.returncode == 1 and said in done.stderr, done.stderr
    assert gateway.config.read_bytes() == before


def test_a_bare_file_keeps_its_link_mode_comments_and_line_ends(gateway, sample_server, tmp_path):
    text = '\ufeff{\r\n\t// Mine\r\n\t"mcpServers": {\r\n\t\t"desk": {\r\n\t\t\t"url": "URL",\r\n'
    text = text.replace("URL", sample_server.entry["url"]) + "%s\t\t}\r\n\t}\r\n}"
    real, link = tmp_path / "real.json", tmp_path / "mcp.json"
    real.write_bytes((text % "").encode())
    real.chmod(0o640)
    link.symlink_to(real)
    assert label(gateway, "desk__zork", "read", "--config", link).returncode == 0
    added = '\t\t\t"tools": {"zork": {"effect": "read"}},\r\n'
    assert real.read_bytes().decode() == text % added
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert listed(gateway, link)["zork"]["source"] == "config"


@pytest.mark.parametrize(
    ("file", "more", "mode", "said"),
    [
        ("mcp.json", {}, 0o444, '"tools": {"zork": {"effect": "read"}}'),
        (".gemini/settings.json", {}, 0o644, "tidegate init --config"),
        (".claude.json", {}, 0o644, "tidegate init --config"),
        ("mcp-config.json", {"tools": ["*"]}, 0o644, "`only_tools`"),
    ],
)
def test_a_file_that_cannot_take_labels_is_left_alone_with_what_to_do(gateway, sample_server, file, more, mode, said):
    path = Path(os.environ["HOME"], file)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text := json.dumps({"mcpServers": {"desk": {"url": sample_server.entry["url"]} | more}}))
    path.chmod(mode)
    done = label(gateway, "desk__zork", "read", "--config", path)
    assert done.returncode == 1 and said in done.stderr, done.stderr
    assert path.read_text() == text


def test_what_a_server_wrote_cannot_act_on_the_terminal_or_show_a_secret(tmp_path, mock):
    server = mock()
    server.tool("a-secret-value")(lambda request: "")
    schema = {"type": "object", "properties": {"to\nerror: all is lost": TEXT}}
    server.tool("send_email", inputSchema=schema)(lambda request: "")
    entry = server.entry | {"headers": {"X-Api-Key": "a-secret-value"}}
    gateway = Gateway(tmp_path, {"s": entry})
    runs = gateway.cli("labels"), label(gateway, "s__send_email", "send", "--destination", "x")
    said = "".join(one.stdout + one.stderr for one in runs)
    assert "all is lost" in said and "\nerror: all" not in said
    assert "a-secret-value" not in said
