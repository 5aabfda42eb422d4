import json

import pytest

from tests.admin.client_setup.samples import give
from tests.diagnostics.doctor.reports import Report
from tests.support.gateway import Gateway, command


def test_a_config_that_is_broken_or_missing_is_a_finding_with_its_line_and_remedy(tmp_path):
    gateway = Gateway(tmp_path, {})
    gateway.config.write_text("servers:\n  files:\n    comand: cat\n")
    done = gateway.cli("doctor")
    assert done.returncode == 1
    assert f"error    {gateway.config}:3: unknown key `comand`." in done.stdout
    assert "Fix: Did you mean `command`?" in done.stdout
    gateway.config.unlink()
    assert Report(gateway).only("config_missing")["level"] == "error"


def test_an_entry_of_a_clients_file_that_cannot_be_served_costs_only_itself(tmp_path, mock):
    entries = {"good": mock().entry, "bad": {"command": "${UNSET}"}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    report = Report(Gateway(tmp_path, {}), file)
    assert "UNSET is not set" in report.about("bad")["config_invalid"]["problem"]
    assert "no_tools" in report.about("good")
    assert f"tidegate lock --config {file}" in report.only("no_lock")["fix"]


def test_a_server_that_lacks_a_variable_costs_only_itself(tmp_path, mock):
    gateway = Gateway(tmp_path, {"good": mock().entry, "bad": {"url": "${UNSET}"}})
    report = Report(gateway)
    assert "UNSET is not set" in report.about("bad")["config_invalid"]["problem"]
    assert "no_tools" in report.about("good")
    assert not report.all("unsandboxed")
    assert "valid" not in report.fine_about(str(gateway.config))


def test_files_that_others_can_reach_and_a_broken_database_are_reported(tmp_path):
    gateway = Gateway(tmp_path, {})
    gateway.data.mkdir()
    gateway.data.chmod(0o755)
    gateway.config.chmod(0o666)
    (gateway.data / "tidegate.db").write_text("not a database" * 100)
    report = Report(gateway)
    assert f"chmod 700 {gateway.data}" in report.only("data_exposed")["fix"]
    assert f"chmod o-w {gateway.config}" in report.only("config_writable")["fix"]
    assert report.only("data_unusable")["level"] == "error"


def test_a_package_with_no_exact_version_is_named_whatever_launches_it(tmp_path):
    loose = ["npx -y a", "uvx a>=1", "bunx a@latest", "pipx run a", "docker run -i a:latest"]
    exact = ["npx a@1.2.3", "uvx a==1.2", "bunx a@1.2.3", "docker run -i a:1.2"]
    servers = {line: command(line.split(), env={"PATH": "/nowhere"}) for line in loose + exact}
    report = Report(Gateway(tmp_path, servers))
    assert [one["subject"] for one in report.all("unpinned_package")] == loose


@pytest.fixture
def sums(mock):
    server = mock()
    server.tool("add", description="Adds.")(lambda request: "")
    return server


def test_a_changed_definition_is_followed_from_review_to_the_lock(tmp_path, sums):
    gateway = Gateway(tmp_path, {"sums": sums.entry})
    assert gateway.cli("lock").returncode == 0
    sums.lists["tools"][0]["description"] = "Adds more."
    changed = Report(gateway).only("pin_changed")
    assert "add" in changed["problem"] and "`tidegate pins show sums`" in changed["fix"]
    gateway.cli("pins", "accept", "sums")
    assert "`tidegate lock`" in Report(gateway).only("lock_outdated")["fix"]


def test_a_running_gateway_is_compared_with_what_a_new_one_would_do(own_harness):
    only_once = f'mkdir {own_harness.folder}/taken && exec "$@"'
    own_harness.add("single", "stdio", shell=only_once, isolation="shared")
    own_harness.add("picky", "stdio", shell='[ "$TZ" != nowhere ] && exec "$@"')
    gateway = own_harness.start(env={"TZ": "nowhere"}).gateway
    report = Report(gateway, env={"TZ": "UTC"})
    assert gateway.url("") in report.fine_about("gateway")
    assert report.about("single")["second_copy_exits"]["level"] == "warning"
    assert report.about("picky")["fails_in_gateway"]["level"] == "error"
    gateway.configure({})
    assert "`tidegate reload`" in Report(gateway).only("not_reloaded")["fix"]


def test_a_client_that_goes_round_the_gateway_is_named(tmp_path, mock):
    give("cursor", notes={"command": "notes-mcp"})
    finding = Report(Gateway(tmp_path, {"s": mock().entry})).only("client_not_connected")
    assert "tidegate connect cursor" in finding["fix"]
