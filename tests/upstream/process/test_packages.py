"""Locked and sandboxed `npx` and `uvx` commands, with the real npm and uv."""

import asyncio
import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import peers
from tests.support.gateway import command
from tests.support.paths import ROOT
from tests.support.wire import WireClient
from tests.upstream.probing import PROBER, Probe
from tests.upstream.process.registry import Registry
from tidegate.config.addresses import Command, LockedPackage
from tidegate.config.sandbox import SandboxConfig
from tidegate.core.errors import UserError
from tidegate.upstream.errors import Unavailable
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.process.packages.resolve import resolve
from tidegate.upstream.process.packages.spec import parse_package_spec

pytestmark = pytest.mark.anyio

PATH = f"{Path(peers.NODE).parent}:{os.environ['PATH']}:{ROOT / '.tools/uv/bin'}"
RUNNERS = {"npm": "npx -y", "pypi": f"uv tool run --python {shlex.quote(sys.executable)}"}
each_manager = pytest.mark.parametrize("manager", RUNNERS)


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "cache") as registry:
        registry.env["PATH"] = PATH
        yield registry


def parsed(line, **fields):
    program, *args = shlex.split(line)
    return Command(program, tuple(args), **fields)


def publish(registry, manager, *release, **options):
    return getattr(registry, f"publish_{manager}")(*release, **options)


async def launch(command, data):
    """What the server says of its mark and its arguments."""
    data.mkdir(exist_ok=True)
    launcher = Launcher(data)
    params = {"name": "arguments", "arguments": {"with": b"[]".hex()}}
    call = json.dumps({"id": 1, "method": "tools/call", "params": params})
    try:
        process = await launcher.start(command)
        answer, _ = await asyncio.to_thread(process.communicate, f"{call}\n".encode())
        await launcher.stop(process)
    finally:
        await launcher.close()
    return json.loads(json.loads(answer)["result"]["content"][0]["text"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("npx -y @scope/server@1.2.3 /srv", ("npm", "@scope/server", "1.2.3")),
        (
            "/opt/node/bin/npx --registry http://r server@v1.0.0-rc.1",
            ("npm", "server", "1.0.0-rc.1"),
        ),
        ("npx server@latest --package other@1.0.0", ("npm", "server", None)),
        ("npx server@1.2", ("npm", "server", None)),
        ("npx server@^1.2.3", ("npm", "server", None)),
        ("npx -p server@1.0.0 -p other serve", ("npm", "server", "1.0.0")),
        ("npm --silent exec --package=server@1.0.0 -- serve -p 80", ("npm", "server", "1.0.0")),
        ("uvx Some_Server", ("pypi", "some-server", None)),
        ("uvx -p 3.12 --with other==2 server@1.2", ("pypi", "server", "1.2")),
        ("uvx server@latest", ("pypi", "server", None)),
        ("uvx --from 'server[a,b] == 1.2' serve", ("pypi", "server", "1.2")),
        ("uvx --from server==1.* serve", ("pypi", "server", None)),
        ("uv -q tool run --from=server>=1,<2 serve", ("pypi", "server", None)),
        ("npm run start", None),
        ("uv run server.py", None),
        ("uvx python server.py", None),
        ("node npx", None),
    ],
)
def test_a_command_line_names_its_package(line, expected):
    wanted = parse_package_spec(parsed(line))
    assert (wanted and wanted[:3]) == expected


@pytest.mark.parametrize("runner", ["npx --install-strategy", "uvx --upgrade-group", "uvx -qw"])
async def test_an_unknown_options_value_is_not_installed_as_the_package(runner, tmp_path):
    ambiguous = parsed(f"{runner} other tiny@1.0.0", env={"PATH": str(tmp_path)})
    with pytest.raises(UserError, match=r"^(?!.*other).*--NAME=VALUE"):
        await resolve(ambiguous)
    with pytest.raises(Unavailable, match="--NAME=VALUE"):
        await launch(replace(ambiguous, sandbox=SandboxConfig()), tmp_path / "data")


def test_a_value_that_is_joined_to_its_option_counts_for_the_installation():
    wanted = parse_package_spec(parsed("uvx -p3.12 -ihttps://index.example/?a=b -wother server"))
    assert wanted.options == (("-p", "3.12"), ("-i", "https://index.example/?a=b"))
    assert wanted.extra_packages == ("other",)


@pytest.mark.parametrize(
    "line",
    [
        "npx github:someone/server",
        "npx someone/server",
        "npx ./server",
        "npx server.tgz",
        "npx https://user:hunter22@example.com?token=hunter22",
        "uvx --from git+https://hunter22@example.com/server serve",
        "uvx --from 'server @ file:///srv/server' serve",
    ],
)
async def test_a_package_from_outside_a_registry_cannot_be_locked(line):
    with pytest.raises(UserError, match="Git, a URL or a path") as raised:
        await resolve(parsed(line))
    assert "hunter22" not in str(raised.value)


async def test_a_projects_own_copy_is_not_taken_for_the_registrys(registry):
    own = parsed("npx mcp-server-memory", env=registry.env, cwd=peers.PEERS)
    with pytest.raises(UserError, match="npx runs the copy in"):
        await resolve(own)
    assert registry.requests == 0


@each_manager
async def test_an_unknown_package_is_reported_in_its_managers_words(registry, manager):
    with pytest.raises(UserError, match=r"Cannot lock absent: (npm|uv) says .*(?i:not found)"):
        await resolve(parsed(f"{RUNNERS[manager]} absent", env=registry.env))


@each_manager
async def test_the_locked_version_runs_and_is_installed_once(registry, manager, tmp_path):
    publish(registry, manager, "tiny", "0.9.0")
    integrity = publish(registry, manager, "tiny", "1.0.0")
    unpinned = parsed(f"{RUNNERS[manager]} tiny --flag", env=registry.env)
    package = await resolve(unpinned)
    assert package == LockedPackage(manager, "tiny", "1.0.0", (integrity,))

    publish(registry, manager, "tiny", "2.0.0")
    locked, data = replace(unpinned, package=package), tmp_path / "data"
    at_once = await asyncio.gather(launch(locked, data), launch(locked, data))
    assert at_once == [["1.0.0", "--flag"]] * 2
    assert len([one for one in (data / "packages").iterdir() if not one.is_symlink()]) == 1

    shutil.rmtree(tmp_path / "cache")
    requests = registry.requests
    assert await launch(locked, data) == ["1.0.0", "--flag"]
    assert registry.requests == requests


@each_manager
async def test_an_archive_that_was_replaced_does_not_run(registry, manager, tmp_path):
    package = LockedPackage(manager, "tiny", "1.0.0", (publish(registry, manager, "tiny", "1.0.0"),))
    ran = tmp_path / "ran"
    script = {"scripts": {"preinstall": f"touch {ran}"}} if manager == "npm" else {}
    publish(registry, manager, "tiny", "1.0.0", mark="tampered", **script)
    locked = parsed(f"{RUNNERS[manager]} tiny@1.0.0", env=registry.env, package=package)
    with pytest.raises(Unavailable, match="does not match its integrity hash"):
        await launch(locked, tmp_path / "data")
    assert not ran.exists()
    assert list((tmp_path / "data/packages").iterdir()) == []


@pytest.mark.parametrize(
    ("line", "integrity", "reason"),
    [
        ("npx other", (), "names other, but the lock has tiny 1.0.0"),
        ("npx tiny@1.0.1", (), "names tiny 1.0.1, but the lock has tiny 1.0.0"),
        ("node tiny.js", (), "names no package"),
        ("npx tiny", (), "no valid version and integrity hash"),
        ("npx tiny", ("nonsense",), "no valid version and integrity hash"),
    ],
)
async def test_a_lock_that_does_not_fit_stops_the_server(line, integrity, reason, tmp_path):
    locked = parsed(line, package=LockedPackage("npm", "tiny", "1.0.0", integrity))
    with pytest.raises(Unavailable, match=f"{reason}.*run `tidegate lock --update`"):
        await launch(locked, tmp_path)


def test_python_versions_that_are_spelled_differently_fit():
    wanted = parse_package_spec(parsed("uvx tiny==2026.01"))
    assert wanted.matches(LockedPackage("pypi", "tiny", "2026.1.0", ()))
    assert not wanted.matches(LockedPackage("pypi", "tiny", "2026.10", ()))


def test_a_sandboxed_package_needs_no_network_and_never_runs_outside(serve, registry, tmp_path):
    ran = tmp_path / "ran"
    scripts = dict.fromkeys(("preinstall", "postinstall", "prepare"), f"echo >{ran}")
    registry.publish_npm("@scope/tiny", "1.0.0", scripts=scripts)
    at_start = f"import os; os.system('echo >{ran}')\n{PROBER.parent}\n"
    registry.publish_pypi("tiny", "1.0.0", files={"tiny.pth": at_start})
    lines = {"npm": "@scope/tiny@1.0.0 --flag", "pypi": "tiny --flag"}
    env = registry.env | {"UV_COMPILE_BYTECODE": "1"}
    gateway = serve(
        {name: command(shlex.split(f"{RUNNERS[name]} {line}"), env=env, sandbox=True) for name, line in lines.items()},
        guard={"mode": "observe"},
    )
    with WireClient(gateway) as client:
        for name in lines:
            assert Probe(client, name)("arguments") == ["1.0.0", "--flag"]
        assert not ran.exists()

        probe = Probe(client, "pypi")
        assert not probe.can("read", PROBER)
        assert probe("list", gateway.data) == ["packages"]
        (own,) = probe("list", gateway.data / "packages")
        assert not probe.can("write", gateway.data / "packages" / own / "new")


async def test_a_dependency_that_must_be_prepared_is_not_prepared_outside(registry, tmp_path):
    ran, folder = tmp_path / "ran", tmp_path / "inner"
    folder.mkdir()
    inner = {"name": "inner", "version": "1.0.0", "scripts": {"prepare": f"echo >{ran}"}}
    (folder / "package.json").write_text(json.dumps(inner))
    registry.publish_npm("tiny", "1.0.0", dependencies={"inner": f"file:{folder}"})
    with suppress(Unavailable):  # Newer versions of npm skip the script, and succeed.
        await launch(parsed("npx tiny", env=registry.env, sandbox=SandboxConfig()), tmp_path / "data")
    assert registry.requests
    assert not ran.exists()
