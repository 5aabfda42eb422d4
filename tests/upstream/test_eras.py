import pytest

from tests.support.gateway import Gateway
from tests.support.mock import MockServer
from tests.support.wire import REVISIONS, WireClient, text_of

SERVERS = [
    *((transport, revision) for transport in ("stdio", "http") for revision in REVISIONS),
    ("sse", "2024-11-05"),
]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    mocks = {f"{transport}-{one}": MockServer(transport, [one]) for transport, one in SERVERS}
    for mock in mocks.values():
        mock.tool("revision")(lambda request: request.peer.revision or "2026-07-28")
    entries = {name: mock.entry for name, mock in mocks.items()}
    with Gateway(tmp_path_factory.mktemp("eras"), entries) as started:
        yield started
    for mock in mocks.values():
        mock.stop()


@pytest.mark.parametrize("client_revision", REVISIONS)
def test_each_client_reaches_each_server_in_that_servers_own_revision(gateway, client_revision):
    with WireClient(gateway, client_revision) as client:
        assert len(client.tools()) == len(SERVERS)
        for transport, revision in SERVERS:
            assert text_of(client.call(f"{transport}-{revision}__revision")) == revision
