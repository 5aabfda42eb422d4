"""The inspector on servers that others wrote, and on one of the official Python SDK."""

import json
import re
import signal
import sys

import httpx2

from tests.support.gateway import eventually, run_tidegate
from tests.support.peers import npm_server
from tests.support.wire import MODERN, REVISIONS

MAIL = [sys.executable, "-m", "tidegate.examples.mail"]


def test_a_sound_server_is_shown_whole_and_passes_despite_warnings():
    done = run_tidegate("inspect", "--json", "--", *npm_server("everything"))
    report = json.loads(done.stdout)
    assert done.returncode == 0
    assert report["revisions"] == [one for one in REVISIONS if one != MODERN]
    assert report["serverInfo"]["name"] == "mcp-servers/everything"
    assert report["capabilities"]["resources"]["subscribe"] is True
    assert "Everything Server" in report["instructions"]
    assert all(report[kind] for kind in ("tools", "resources", "resourceTemplates", "prompts"))
    assert report["tokens"]["total"] > report["tokens"]["tools"]["echo"] > 0
    assert {one["level"] for one in report["findings"]} == {"warning"}


def test_a_person_is_shown_each_tool_and_each_finding_with_its_fix(inspect, tmp_path):
    done = inspect([*npm_server("filesystem"), tmp_path], "--strict")
    assert "  write_file(path: string, content: string)  [" in done.out
    assert re.search(r"warning: unbounded_list\n  list_directory: (.*\n)+  Fix: Add a", done.out)
    assert done.out.splitlines()[-1].startswith("0 errors, ")
    assert done.status == 1


def test_it_calls_reads_and_gets(inspect):
    server = npm_server("everything")
    called = inspect(server, "--call", "get-sum", "--args", '{"a": 2, "b": 3}')
    read = inspect(server, "--read", "demo://resource/dynamic/text/7")
    got = inspect(server, "--prompt", "args-prompt", "--args", '{"city": "Oslo"}')
    assert called.out == "The sum of 2 and 3 is 5.\n"
    assert read.out.startswith("Resource 7")
    assert got.out == "[user]\nWhat's weather in Oslo?\n"
    assert {called.status, read.status, got.status} == {0}


def test_a_stateless_server_refuses_a_mistyped_tool_and_the_nearest_is_named(inspect, tmp_path):
    done = inspect([*MAIL, tmp_path / "outbox"], "--call", "read_inbx", "--raw")
    assert re.search(rf'^-> .*"tools/call".*"{MODERN}"', done.err, re.M)
    assert "Did you mean `read_inbox`?" in done.err
    assert done.status == 1


def test_the_playground_is_behind_a_link_that_works_once_and_leaves_nothing(begin, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    running = begin(npm_server("memory"), "--playground", env={"TMPDIR": str(temporary)})
    link = eventually(lambda: running.out, within=60).strip()
    base = link.partition("/oauth/")[0]
    with httpx2.Client(trust_env=False) as browser:
        assert browser.post(f"{base}/mcp", json={}).status_code == 401
        assert browser.get(link).headers["location"] == f"{base}/console/playground"
        assert browser.get(link).status_code == 403
    assert base.startswith("http://127.0.0.1:")
    assert list(temporary.glob("tidegate-*"))
    running.process.send_signal(signal.SIGINT)
    assert running.finish().status == 0
    assert not list(temporary.glob("tidegate-*"))
