"""Making a mock server ask for tokens, as a remote server with OAuth does."""

import time

from tests.support.oauth import claims_of

_METADATA = "/.well-known/oauth-protected-resource/mcp"


def protect(mock, issuer):
    """Its tool `me` names the token's subject, and `write` needs that scope."""
    url, mock.tokens, mock.revoked, mock.issuer = mock.entry["url"], [], set(), issuer
    pointer = f'resource_metadata="{url.removesuffix("/mcp")}{_METADATA}"'

    def check(http):
        if http.path == _METADATA:
            return http.reply(200, {"resource": url, "authorization_servers": [mock.issuer]})
        token = http.headers.get("authorization", "").removeprefix("Bearer ")
        claims = claims_of(token) if token.count(".") == 2 else {}
        if claims.get("aud") != url or claims["exp"] < time.time() or token in mock.revoked:
            return http.reply(401, {}, {"www-authenticate": f'Basic realm="a, b", Bearer {pointer}, scope=read'})
        mock.tokens.append(token)
        if http.message.get("params", {}).get("name") == "write" and "write" not in claims["scope"]:
            asked = f'Bearer error="insufficient_scope", scope="write", {pointer}'
            return http.reply(403, {}, {"www-authenticate": asked})
        return False

    mock.intercept = check
    mock.tool("me")(lambda request: claims_of(request.headers["authorization"])["sub"])
    mock.tool("write")(lambda request: claims_of(request.headers["authorization"])["scope"])
    return mock
