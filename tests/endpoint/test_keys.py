import json
import re

import pytest

from tests.endpoint.echo_server import Wait, raw_connection, raw_post, read_until
from tests.support.gateway import KEYS
from tests.support.wire import LEGACY, WireClient


@pytest.mark.parametrize(
    "credential",
    [None, "Bearer", "Bearer wrong", "Bearer tg_wrong", f"Basic {KEYS['alice']}", b"Bearer \xff"],
)
def test_a_request_without_a_valid_key_is_challenged(gateway, credential):
    with gateway.http(None) as http:
        headers = {"authorization": credential} if credential else {}
        response = http.post(f"/mcp?access_token={KEYS['alice']}", headers=headers)
    assert response.status_code == 401
    challenge = response.headers["www-authenticate"]
    assert challenge.startswith("Bearer")
    assert ("invalid_token" in challenge) == bool(credential)


def test_the_scheme_may_be_in_any_case(modern):
    headers = {"authorization": f"bEARER  {KEYS['alice']}"}
    assert modern.post(modern.message("tools/list"), headers).status_code == 200


def test_a_session_does_not_stand_in_for_a_key(legacy):
    del legacy.http.headers["authorization"]
    assert legacy.post(legacy.message("ping")).status_code == 401


def test_a_stranger_cannot_tell_which_servers_exist(gateway):
    with gateway.http(None) as http:
        real, absent = (http.post(f"/servers/{name}/mcp") for name in ("shop", "absent"))
    assert (real.status_code, real.text) == (absent.status_code, absent.text)


def test_a_new_key_works_at_once_and_revoking_it_ends_all_that_it_began(gateway, echo_server, legacy):
    made = json.loads(gateway.cli("keys", "create", "carol", "--name", "laptop", "--json").stdout)
    key, wait, late = made["key"], Wait(echo_server), Wait(echo_server)
    with (
        WireClient(gateway, user=key) as stateless,
        WireClient(gateway, LEGACY, user=key) as session,
        stateless.stream(stateless.message("subscriptions/listen", notifications={})) as listen,
        session.stream() as news,
        session.stream(wait.message(session)) as call,
        raw_connection(gateway) as upload,
    ):
        head, body = raw_post(stateless, late.message(stateless), key=key)
        upload.sendall(head)
        assert gateway.cli("keys", "revoke", "laptop").returncode == 0

        assert all("method" in message for message in news)
        for stream in (listen, call):
            assert "revoked" in list(stream)[-1]["error"]["message"]
        assert wait.is_cancelled()
        upload.sendall(body)
        read_until(upload, b"revoked")
        assert not late.arrivals()
        assert stateless.post(stateless.message("tools/list")).status_code == 401
    assert legacy.tools()

    listed = gateway.cli("keys", "list").stdout
    assert re.search(rf"{made['id']} +carol +laptop .* revoked", listed)
    assert key not in listed + gateway.log


def test_the_owner_key_is_shown_on_the_first_run_only_and_stored_hashed(serve, echo_server):
    gateway = serve({"shop": echo_server.entry}, auth={})
    (key,) = re.findall(r"Bearer (tg_[\w-]+)", gateway.log)
    stored = b"".join(file.read_bytes() for file in gateway.data.iterdir() if file.is_file())
    assert b"owner" in stored
    assert key[3:].encode() not in stored
    gateway.stop()
    gateway.start()
    assert "tg_" not in gateway.log
    assert "tidegate keys create" in gateway.log
    with WireClient(gateway, user=key) as client:
        assert "shop__echo" in client.tools()


def test_no_owner_key_is_made_where_the_config_has_keys_and_those_are_not_shown(gateway):
    assert not any(secret in gateway.log for secret in ("tg_", *KEYS.values()))
