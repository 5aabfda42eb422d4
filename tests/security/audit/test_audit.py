import csv
import io
import itertools
import json
import resource
import shutil
import sqlite3
import threading
from contextlib import closing, suppress

import httpx2
import psutil
import pytest

from tests.support.gateway import KEYS, eventually, run_tidegate
from tests.support.mock import Fault
from tests.support.wire import verdict_of
from tidegate.security.audit.records import Redactor, record_hash

PLANTED = "planted-0123456789-secret"


def exported(gateway, *filters):
    return [json.loads(line) for line in gateway.cli("audit", "export", *filters).stdout.splitlines()]


def sql(data, *statements):
    with closing(sqlite3.connect(data / "tidegate.db")) as database, database:
        return [database.execute(statement).fetchall() for statement in statements][-1]


@pytest.fixture(scope="module")
def harness(shared_harness):
    """A gateway that has done a little of everything, and stopped."""
    mock = shared_harness.add("s", headers={"Authorization": f"Bearer {PLANTED}"})
    deny = {"deny": "s__who", "to": "user:bob"}
    harness = shared_harness.start(access=[{"allow": "*", "to": "*"}, deny])

    def act(request):
        harness.seen_first = sql(harness.gateway.data, "SELECT event, tool FROM audit ORDER BY seq DESC LIMIT 1")
        raise Fault(1, f"bad token {PLANTED}")

    mock.act = act
    arguments = {
        "note": f"use {PLANTED}",
        "apiKey": "k-12345",
        "url": "https://x/?token=t-12345",
        "n": 1,
    }
    harness.answers = run_everything(harness, arguments)
    harness.metrics = harness.client().http.get("/metrics").text
    harness.gateway.cli("keys", "create", "carol")
    harness.gateway.stop()
    return harness


def run_everything(harness, arguments):
    return [
        harness.client().request("tools/call", name="s__act", arguments=arguments),
        harness.client(user="bob").request("tools/call", name="s__who"),
        harness.client("2025-11-25").request("tools/call", name="=cmd|\x1b[2J\ud83d\0"),
        harness.client().request("tools/call", name="s__who", arguments={"big": "x " * 2_000_000}),
        harness.gateway.http("wrong").post("/mcp").text,
    ]


def test_calls_refusals_and_acts_are_recorded_and_the_intent_comes_first(harness):
    assert harness.seen_first == [("call", "s__act")]
    records = exported(harness.gateway)
    assert [(one["event"], one["outcome"]) for one in records if one["event"] != "admin"] == [
        *(("call", None), ("outcome", "error"), ("refusal", "not_allowed"), ("refusal", "unknown")),
        *(("call", None), ("outcome", "ok"), ("refusal", "unauthenticated")),
    ]
    assert [one["action"] for one in records if one["event"] == "admin"] == [
        "start",
        "keys.create",
        "stop",
    ]
    assert records[1]["call_id"] == records[2]["call_id"]
    assert records[1]["detail"]["arguments"]["n"] == 1
    assert len(json.dumps(records)) < 20_000
    (bobs,) = json.loads(harness.gateway.cli("audit", "--user", "BOB", "--json").stdout)
    assert bobs["tool"] == "s__who"


def test_a_planted_secret_is_in_no_log_error_metric_export_or_file(harness):
    gateway = harness.gateway
    places = [
        gateway.log,
        json.dumps(harness.answers),
        harness.metrics,
        gateway.cli("logs", "--json").stdout,
    ]
    places += [gateway.cli("audit", "export", "--format", form).stdout for form in ("jsonl", "csv")]
    places += [path.read_text("latin-1") for path in gateway.data.iterdir() if path.is_file()]
    for secret in (PLANTED, "k-12345", "t-12345", KEYS["alice"]):
        assert not any(secret in place for place in places)


def test_others_text_is_harmless_in_a_spreadsheet_and_a_terminal(harness):
    table = harness.gateway.cli("audit", "export", "--csv").stdout
    assert "'=cmd" in table
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(table)) for cell in row)
    assert "\x1b" not in table + harness.gateway.cli("audit").stdout


def rehash_from_4(data):
    sql(data, "UPDATE audit SET user = 'mallory' WHERE seq = 4")
    rows = sql(data, "SELECT * FROM audit WHERE seq >= 3 ORDER BY seq")
    previous = rows[0][-1]
    for row in rows[1:]:
        previous = record_hash(previous, row[0], row[1:-1])
        sql(data, f"UPDATE audit SET hash = '{previous}' WHERE seq = {row[0]}")


SWAP = [f"UPDATE audit SET seq = {new} WHERE seq = {old}" for old, new in [(4, -1), (6, 4), (-1, 6)]]
TAMPERING = {
    "Record 4 was changed": ["UPDATE audit SET user = 'mallory' WHERE seq = 4"],
    "Record 2 was changed": ["UPDATE audit SET detail = x'ff' WHERE seq = 2"],
    "Record 4 was removed": ["DELETE FROM audit WHERE seq = 4"],
    "Record 1 was removed": ["DELETE FROM audit WHERE seq < 3"],
    "Record 8 was removed": ["DELETE FROM audit WHERE seq > 7", "DELETE FROM audit_checkpoints"],
    "Record 4 is out of order": SWAP,
    "Record 0 was added": ["INSERT INTO audit VALUES (0, '', 'call', '', 'mallory', '', '', '', '', '', '{}', '')"],
    "no known key signed": ["UPDATE audit_checkpoints SET kind = 'pruned'", "DELETE FROM audit"],
    "was rewritten": rehash_from_4,
}


@pytest.fixture
def data(harness, tmp_path):
    return shutil.copytree(harness.gateway.data, tmp_path / "data")


@pytest.mark.parametrize("said", TAMPERING)
def test_each_kind_of_tampering_is_caught_and_named_even_after_more_is_written(data, said):
    tamper = TAMPERING[said]
    tamper(data) if callable(tamper) else sql(data, *tamper)
    for _ in range(2):
        done = run_tidegate("audit", "verify", "--data", data)
        assert done.returncode == 1
        assert said in done.stderr
        run_tidegate("keys", "create", "--data", data)


def test_a_checkpoint_kept_elsewhere_catches_a_rollback_and_verifies_an_export(data, tmp_path):
    kept, export = tmp_path / "kept", tmp_path / "export"
    kept.write_text(run_tidegate("audit", "checkpoint", "--data", data).stdout)
    export.write_text(run_tidegate("audit", "export", "--data", data).stdout)
    outside = [
        "audit",
        "verify",
        export,
        "--checkpoints",
        kept,
        "--key",
        json.loads(kept.read_text())["key"],
    ]
    assert "verifies: 10 records" in run_tidegate(*outside).stdout
    export.write_text(export.read_text().replace('"bob"', '"eve"'))
    assert "Record 4 was changed" in run_tidegate(*outside).stderr
    sql(data, "DELETE FROM audit WHERE seq > 7", "DELETE FROM audit_checkpoints")
    (data / "audit.checkpoint").unlink()
    assert "Record 8 was removed" in run_tidegate("audit", "verify", "--data", data, "--checkpoints", kept).stderr


def test_what_pruning_leaves_still_verifies(data):
    ((moment,),) = sql(data, "SELECT time FROM audit WHERE action = 'keys.create'")
    assert "Removed 8 records" in run_tidegate("audit", "prune", "--before", moment, "--data", data).stderr
    assert "3 records, 9 to 11" in run_tidegate("audit", "verify", "--data", data).stdout


def test_an_export_of_what_pruning_leaves_verifies_and_an_empty_one_does_not(data, tmp_path):
    run_tidegate("audit", "prune", "--before", "1ms", "--data", data)
    export = tmp_path / "export"
    export.write_text(run_tidegate("audit", "export", "--data", data).stdout)
    assert run_tidegate("audit", "verify", export, "--data", data).returncode == 0
    export.write_text("")
    assert "is empty" in run_tidegate("audit", "verify", export, "--data", data).stderr


def test_pruning_does_not_vouch_for_records_that_were_backdated(data):
    sql(data, "UPDATE audit SET time = '2001-01-01T00:00:00.000Z' WHERE seq <= 5")
    pruning = ["audit", "prune", "--before", "90d", "--data", data]
    assert "Nothing was pruned. Record 1 was changed" in run_tidegate(*pruning).stderr
    assert "Removed 5 records" in run_tidegate(*pruning, "--force").stderr


def test_a_chain_without_any_checkpoint_does_not_verify(data):
    sql(data, "DELETE FROM audit WHERE seq > 5", "DELETE FROM audit_checkpoints")
    (data / "audit.checkpoint").unlink()
    assert run_tidegate("audit", "verify", "--data", data).returncode == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["--password", "hunter2"],
        [["Authorization", "hunter2"]],
        {"key": "DB_PASSWORD", "value": "hunter2"},
        *({"Password": "hunter2"}, {"apiKey": "hunter2"}, "postgres://bob:hunter2@db"),
        *("deploy --token hunter2", "curl -u bob:hunter2", "Cookie: a=1; session=hunter2"),
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nhunter2\n-----END",
    ],
)
def test_a_secret_is_hidden_however_it_is_labelled_and_an_objects_id_is_not(arguments):
    recorded = Redactor([]).json({"it": arguments, "issue_key": "AB-1", "authorId": "u7"})
    assert "hunter2" not in recorded + Redactor([]).json(arguments)
    assert '"issue_key":"AB-1","authorId":"u7"' in recorded


def test_a_command_that_lacks_the_secret_warns_and_spoils_no_checkpoint(tmp_path):
    def run(secret, *command):
        return run_tidegate(*command, "--data", tmp_path, env={"TIDEGATE_SECRET": secret * 32})

    run("a", "keys", "create")
    assert "another secret" in run("b", "keys", "create").stderr
    assert "another secret" in run("b", "keys", "rotate").stderr
    for signing in (["checkpoint"], ["prune", "--before", "2999-01-01", "--force"]):
        assert "error: The audit is signed under another" in run("b", "audit", *signing).stderr
    assert "warning" not in run("a", "keys", "create").stderr
    assert "The audit verifies: 4 records" in run("a", "audit", "verify").stdout


def test_a_request_that_is_refused_at_the_door_is_recorded(own_harness):
    own_harness.add("s")
    client = own_harness.start().client()
    client.post(client.message("tools/call", name="s__who"), {"mcp-name": "other"})
    (record,) = eventually(lambda: exported(own_harness.gateway, "--event", "refusal"))
    assert (record["user"], record["outcome"]) == ("alice", "invalid_request")


def test_one_setting_leaves_arguments_out_and_another_removes_old_records(own_harness):
    own_harness.add("s")
    gateway = own_harness.start(audit={"arguments": "none"}).gateway
    own_harness.client().call("s__who", {"note": "personal"})
    assert "personal" not in json.dumps(records := exported(gateway))
    assert records[1]["tool"] == "s__who"
    gateway.configure(own_harness.entries, audit={"keep": "1ms", "checkpoints": "elsewhere"})
    gateway.cli("reload")
    eventually(lambda: exported(gateway)[0]["seq"] > 3)
    checkpoints = gateway.config.parent / "elsewhere"
    eventually(lambda: checkpoints.exists() and '"pruned"' in checkpoints.read_text())
    assert gateway.cli("audit", "verify").returncode == 0


def test_after_a_kill_under_load_every_call_that_ran_is_recorded(own_harness):
    mock, numbers = own_harness.add("s"), itertools.count()
    gateway = own_harness.start().gateway

    def keep_calling(client):
        with suppress(httpx2.HTTPError, ValueError):
            while True:
                client.call("s__who", {"n": next(numbers)})

    callers = [threading.Thread(target=keep_calling, args=[own_harness.new_client()]) for _ in range(8)]
    for caller in callers:
        caller.start()
    eventually(lambda: len(mock.received()) > 300)
    gateway.process.kill()
    for caller in callers:
        caller.join()
    recorded = {one["detail"]["arguments"]["n"] for one in exported(gateway) if one["event"] == "call"}
    assert {call.arguments["n"] for call in mock.received()} <= recorded
    gateway.start()
    own_harness.new_client().call("s__who")
    assert gateway.cli("audit", "verify").returncode == 0


@pytest.mark.parametrize("fault", ["full disk", "locked"])
def test_a_call_that_cannot_be_recorded_does_not_run_until_it_can(own_harness, fault):
    mock = own_harness.add("s")
    gateway = own_harness.start().gateway
    process = psutil.Process(gateway.process.pid)
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    with closing(sqlite3.connect(gateway.data / "tidegate.db", isolation_level=None)) as other:
        if fault == "locked":
            other.execute("BEGIN IMMEDIATE")
        else:
            process.rlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        assert verdict_of(own_harness.client().call("s__who"))["reason"] == "audit_failed"
        assert own_harness.client().http.get("/readyz").status_code == 503
    assert mock.received() == []
    process.rlimit(resource.RLIMIT_FSIZE, limits)
    own_harness.who("s")
    assert "audit_failed" in [one["outcome"] for one in exported(gateway)]
    assert gateway.cli("audit", "verify").returncode == 0
