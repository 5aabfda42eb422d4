"""The manual's compatibility table: each feature, between each client and server that have it."""

import re
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

from tests.matrix.features import FEATURES, User
from tests.support import prefork
from tests.support.gateway import KEYS, Gateway, command
from tests.support.listeners import free_port, listening
from tests.support.mock import MockServer
from tests.support.mock.tasks import Tasks
from tests.support.paths import ROOT
from tests.support.sdk import sdk_client
from tests.support.wire import ERAS, MODERN, REVISIONS

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"),
]

ROW = re.compile(r"^\| ([^|]+) \| (\d{4}-\d\d-\d\d) \| (\d{4}-\d\d-\d\d) \|", re.MULTILINE)
TABLE = {name: oldest for name, *oldest in ROW.findall((ROOT / "docs/compatibility.md").read_text())}
LINKS = [(revision, transport) for revision in REVISIONS for transport in ("stdio", "http")]
LINKS.remove(("2024-11-05", "http"))
LINKS.append(("2024-11-05", "sse"))


def start(stack, revision, transport):
    python, era = (prefork.sdk_python(), "modern") if revision == MODERN else (prefork.old_sdk_python(), "legacy")
    argv = [python, Path(__file__).with_name(f"{era}_server.py"), revision]
    if transport == "stdio":
        return command([*argv, "stdio", 0])
    port, is_old = free_port(), transport == "sse"
    stack.enter_context(listening([*argv, "sse" if is_old else "streamable-http", port], port))
    return {"url": f"http://127.0.0.1:{port}/{'sse' if is_old else 'mcp'}"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with ExitStack() as stack:
        servers = {}
        for revision, transport in LINKS:
            # Nothing taints, so that the guard holds none of these calls.
            servers[f"{revision}-{transport}"] = start(stack, revision, transport) | {"reads": []}
            if revision in ERAS:
                mock = stack.enter_context(MockServer(transport, [revision]))
                Tasks(mock).tool("slow", required=True)(lambda task: "done")
                servers[f"{revision}-{transport}-tasks"] = mock.entry
        yield stack.enter_context(Gateway(tmp_path_factory.mktemp("matrix"), servers))


@asynccontextmanager
async def connected(gateway, revision, transport, **options):
    if transport == "http":
        async with sdk_client(gateway, revision, **options) as client:
            yield client
        return
    bridge = ["--url", gateway.url(), "--key", KEYS["alice"]]
    arguments = ["stdio", *(bridge if transport == "bridge" else [str(gateway.config)])]
    launch = StdioServerParameters(command=prefork.tidegate(), args=arguments)
    async with Client(launch, mode="auto" if revision == MODERN else "legacy", **options) as client:
        yield client


async def servers_with_work(client):
    return [tool for tool in (await client.list_tools()).tools if tool.name.endswith("__work")]


def test_the_table_has_a_row_for_each_feature_and_no_other():
    assert TABLE.keys() == FEATURES.keys()


@pytest.mark.parametrize(
    ("revision", "transport"),
    [
        *((revision, transport) for revision in REVISIONS for transport in ("http", "stdio")),
        *((revision, "bridge") for revision in ERAS),
    ],
)
async def test_a_client_has_each_feature_with_each_server(gateway, monkeypatch, revision, transport):
    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", revision)
    user, failures = User(), {}
    async with connected(gateway, revision, transport, cache=None, **user.callbacks) as user.client:
        with anyio.fail_after(60):  # Over stdio, a slow machine is still starting the servers.
            while len(await servers_with_work(user.client)) < len(LINKS):
                await anyio.sleep(0.05)
        for row, (oldest_client, oldest_server) in TABLE.items():
            if row == "Instructions" and transport == "stdio":
                continue  # They are sent once, before ten servers on two cores have all started.
            for server in (f"{theirs}-{link}" for theirs, link in LINKS):
                if revision >= oldest_client and server >= oldest_server:
                    try:
                        with anyio.fail_after(30 if row.startswith("Tools") else 10):
                            await FEATURES[row](user, server)
                    except Exception as error:
                        failures[row, server] = repr(error)[:300]
    assert not failures, "\n".join(map(str, failures.items()))
