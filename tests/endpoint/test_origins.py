import pytest


def listing(client, **headers):
    return client.post(client.message("tools/list"), headers)


@pytest.mark.parametrize(
    "host",
    ["localhost:1", "127.0.0.1", "[::1]:8720", "gw.example", "GW.example:443", "inner.example"],
)
def test_loopback_the_public_host_and_listed_hosts_are_served(modern, host):
    assert listing(modern, host=host).status_code == 200


@pytest.mark.parametrize(
    "host",
    [
        "other.example",
        "localhost.other.example",
        "other.example@localhost",
        "localhost/localhost",
        "localhost:other",
        "[::1",
        "",
    ],
)
def test_another_host_is_refused_with_the_setting_that_would_allow_it(modern, host):
    response = listing(modern, host=host)
    assert response.status_code == 421
    assert "allowed_hosts" in response.text


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_may_come_under_any_host_with_no_key(gateway, path):
    with gateway.http(None) as http:
        assert http.get(path, headers={"host": "balancer.example"}).status_code == 200
        assert http.head(path).status_code == 200


@pytest.mark.parametrize("origin", ["https://app.example", "https://gw.example", "http://localhost:6274"])
def test_a_listed_public_or_local_origin_may_read_the_answer(modern, origin):
    response = listing(modern, origin=origin)
    assert response.status_code == 200
    assert response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize(
    "origin",
    ["null", "", "http://app.example", "https://app.example:8", "http://localhost.other.example"],
)
def test_another_origin_is_forbidden_even_with_a_key(modern, origin):
    for response in (
        listing(modern, origin=origin),
        modern.http.options("/mcp", headers={"origin": origin}),
    ):
        assert response.status_code == 403
        assert "allowed_origins" in response.text
        assert "access-control-allow-origin" not in response.headers


def test_a_preflight_needs_no_key_and_allows_the_mcp_headers_and_delete(gateway):
    asked = "authorization, mcp-session-id, mcp-param-region"
    headers = {"origin": "https://app.example", "access-control-request-headers": asked}
    with gateway.http(None) as http:
        response = http.options("/mcp", headers=headers)
    assert response.status_code == 204
    assert response.headers["access-control-allow-headers"] == asked
    assert "DELETE" in response.headers["access-control-allow-methods"]


def test_a_page_can_read_the_challenge_and_the_session_header(gateway):
    with gateway.http(None) as http:
        response = http.post("/mcp", headers={"origin": "https://app.example"})
    assert response.status_code == 401
    exposed = response.headers["access-control-expose-headers"].lower().split(", ")
    assert {"www-authenticate", "mcp-session-id"} <= set(exposed)


def test_a_page_can_read_a_stream(legacy):
    with legacy.stream(headers={"origin": "https://app.example"}):
        assert legacy.response.headers["access-control-allow-origin"] == "https://app.example"
