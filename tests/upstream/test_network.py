"""TLS and proxies. Only the test's own proxy knows the names under `.test`."""

import base64
from datetime import UTC, datetime

import pytest
import trustme

from tests.support.wire import MODERN, text_of
from tests.upstream.network import proxy, tls_front

TOKEN = {"Authorization": "Bearer server-token-0123"}
PROXY_LOGIN = "Basic " + base64.b64encode(b"gate:p@ss-word").decode()


def proxy_variables(url):
    names = {"http_proxy": url, "https_proxy": url, "all_proxy": "", "no_proxy": ""}
    return names | {name.upper(): value for name, value in names.items()}


@pytest.fixture(scope="module")
def harness(shared_harness):
    harness, authority = shared_harness, trustme.CA()
    authority.cert_pem.write_to_path(harness.folder / "ca.pem")

    def add_secure(name, certificate, host=None, **options):
        mock = harness.add(name, headers=TOKEN, **options)
        port = harness.enter_context(tls_front(certificate, mock.port))
        harness.entries[name]["url"] = f"https://{host or f'127.0.0.1:{port}'}/mcp"
        return port

    add_secure("secure", authority.issue_cert("127.0.0.1"))
    add_secure("secure-sse", authority.issue_cert("127.0.0.1"), transport="sse")
    add_secure("stranger", trustme.CA().issue_cert("127.0.0.1"))
    add_secure("misnamed", authority.issue_cert("other.test"))
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    add_secure("expired", authority.issue_cert("127.0.0.1", not_after=long_ago))

    ports = {}
    for name, certified in [("tunnel", "tunnel"), ("terse", "terse"), ("impostor", "other")]:
        certificate = authority.issue_cert(f"{certified}.test")
        ports[f"{name}.test"] = add_secure(name, certificate, f"{name}.test", revisions=[MODERN])
    ports["plain.test"] = harness.add("plain", url="http://plain.test/mcp?tenant=1").port
    harness.add("barred", url="https://barred.test/mcp")
    login = harness.add("login")
    harness.entries["login"]["url"] = f"http://ann:p%40ss@127.0.0.1:{login.port}/mcp"

    harness.heads = []
    greetings = {"terse.test": b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n"}
    port = harness.enter_context(proxy(ports, greetings, harness.heads))
    env = proxy_variables(f"http://gate:p%40ss-word@127.0.0.1:{port}")
    env["SSL_CERT_FILE"] = str(harness.folder / "ca.pem")
    return harness.start(env=env, limits={"max_output": "1MB"})


@pytest.mark.parametrize("name", ["secure", "secure-sse", "tunnel", "terse"])
def test_a_server_is_reached_over_tls_with_its_headers_and_not_the_proxys(harness, name):
    text = "x" * 300_000
    assert text_of(harness.act(name, lambda request: request.progress(1) or text)) == text
    headers = harness.acts(name)[-1].headers
    assert headers["authorization"] == TOKEN["Authorization"]
    assert "proxy-authorization" not in headers


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("stranger", "SSL_CERT_FILE"),
        ("misnamed", "for another host"),
        ("impostor", "for another host"),
        ("expired", "has expired"),
    ],
)
def test_nothing_is_sent_to_a_server_with_a_bad_certificate(harness, name, why):
    assert why in harness.refusal(name)
    assert harness[name].seen == []


def test_the_proxy_gets_its_own_login_and_not_the_servers(harness):
    head = next(head for head in harness.heads if head.startswith("CONNECT tunnel.test:443 "))
    assert f"proxy-authorization: {PROXY_LOGIN}\r\n" in head
    assert "server-token" not in head


def test_plain_http_goes_through_the_proxy_by_its_whole_url(harness):
    harness.who("plain")
    call = harness["plain"].received()[-1]
    assert call.http.path == "http://plain.test:80/mcp?tenant=1"
    assert call.headers["host"] == "plain.test"
    assert call.headers["proxy-authorization"] == PROXY_LOGIN


def test_loopback_is_reached_directly_with_the_login_in_its_url(harness):
    harness.who("login")
    expected = "Basic " + base64.b64encode(b"ann:p@ss").decode()
    assert harness["login"].received()[-1].headers["authorization"] == expected
    assert not any("127.0.0.1" in head for head in harness.heads)


def test_a_proxys_refusal_is_named(harness):
    assert "the proxy answered 403" in harness.refusal("barred")


@pytest.mark.parametrize("url", ["socks5://127.0.0.1:9", "http://gate:pass-word@127.0.0.1:port"])
def test_a_proxy_setting_that_cannot_be_used_is_named(own_harness, url):
    own_harness.entries["far"] = {"url": "https://far.test/mcp"}
    own_harness.start(env=proxy_variables(url))
    assert "proxy" in own_harness.refusal("far")
    assert "pass-word" not in own_harness.gateway.log
