"""An OAuth client, of a server's authorization server or of the company's identity provider."""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlencode

from tidegate.core import clock
from tidegate.core.net.safe_fetch import AllowedHosts, FetchError, fetch, validate_url
from tidegate.core.wire.codec import Object
from tidegate.store.sealer import base64url
from tidegate.upstream.accounts.challenge import valid_scopes

JWT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"

_TOKEN = re.compile("[!-~]{1,32000}")
_ALGORITHM_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}


class OAuthRequestDenied(FetchError):
    """An endpoint understood the request, and refused it with an OAuth error code."""

    def __init__(self, host: str, code: object) -> None:
        self.code = safe_error_code(code)
        super().__init__(f"{host} refused, with {self.code}")


@dataclass(frozen=True)
class OAuthClient:
    """A client's identity at one issuer. Its fields are stored in the vault under these names."""

    issuer: str
    token_endpoint: str
    id: str
    method: str
    """How it authenticates, as in `token_endpoint_auth_method`."""
    secret: str | None = field(default=None, repr=False)
    """The client secret or, with `private_key_jwt`, the private key."""

    @staticmethod
    def from_metadata(metadata: Object, id: str, secret: str | None, private_key: str | None = None) -> "OAuthClient":
        methods = metadata_list(metadata, "token_endpoint_auth_methods_supported")
        prefers_post = "client_secret_post" in methods and "client_secret_basic" not in methods
        method = "client_secret_post" if prefers_post else "none"
        client = OAuthClient(metadata["issuer"], str(metadata.get("token_endpoint")), id, method)
        return client.with_credentials(secret, private_key)

    def with_credentials(self, secret: str | None, private_key: str | None) -> "OAuthClient":
        """Return the client with these credentials, and the authentication method that suits them."""
        if private_key:
            return replace(self, method="private_key_jwt", secret=private_key)
        default_method = self.method if self.method == "client_secret_post" else "client_secret_basic"
        return replace(self, method=default_method if secret else "none", secret=secret)

    async def request_tokens(self, allowed_hosts: AllowedHosts, **form: str | None) -> Object:
        """Post the form to the token endpoint, and return the tokens with `issued_at` and `expires_at`.

        `expires_at` is None if their lifetime is unknown. Raises `OAuthRequestDenied`, or another `FetchError`.
        """
        headers = {"content-type": "application/x-www-form-urlencoded"}
        if self.method == "client_secret_basic":
            pair = f"{quote(self.id, safe='')}:{quote(self.secret or '', safe='')}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif self.method == "private_key_jwt":
            form |= {"client_assertion_type": JWT_ASSERTION, "client_assertion": self._client_assertion()}
        else:
            form["client_secret"] = self.secret if self.method == "client_secret_post" else None
        form["client_id"] = None if "authorization" in headers else self.id
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        fetched = await fetch(self.token_endpoint, allowed_hosts, body, headers)
        payload = fetched.json()
        if fetched.status < 500 and fetched.status != 429 and payload.get("error"):
            raise OAuthRequestDenied(fetched.host, payload["error"])
        fetched.raise_for_status()
        names = ("access_token", "refresh_token", "id_token")
        tokens: Object = {name: payload[name] for name in names if is_valid_token(payload.get(name))}
        if "access_token" not in tokens:
            raise FetchError(f"{fetched.host} gave no usable access token")
        if granted := valid_scopes(str(payload.get("scope") or "").split()):
            tokens["scopes"] = list(granted)
        expires_in = re.fullmatch(r"([1-9]\d{0,9})(\.\d+)?", str(payload.get("expires_in")), re.ASCII)
        now = clock.time()
        return tokens | {"issued_at": now, "expires_at": now + int(expires_in[1]) if expires_in else None}

    def _client_assertion(self) -> str:
        # Slow to import, and only `private_key_jwt` needs them.
        from cryptography.hazmat.primitives.asymmetric import ec, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
        from joserfc import jwk, jwt

        loaded, now = load_pem_private_key((self.secret or "").encode(), None), int(clock.time())
        key: jwk.RSAKey | jwk.ECKey
        if isinstance(loaded, rsa.RSAPrivateKey):
            key, algorithm = jwk.RSAKey.import_key(loaded), "RS256"
        elif isinstance(loaded, ec.EllipticCurvePrivateKey):
            key = jwk.ECKey.import_key(loaded)
            algorithm = _ALGORITHM_BY_CURVE.get(key.curve_name, "ES256K")
        else:
            raise FetchError("its `private_key` is neither an RSA nor an EC key")
        claims = {"iss": self.id, "sub": self.id, "aud": self.issuer, "jti": secrets.token_urlsafe()}
        return jwt.encode({"alg": algorithm}, claims | {"iat": now, "exp": now + 60}, key, [algorithm])


def authorization_url(metadata: Object, allowed_hosts: AllowedHosts, verifier: str, **query: str | None) -> str:
    """Build the URL that starts a code flow with PKCE. Raises `FetchError` if the endpoint is unsafe."""
    endpoint = str(metadata.get("authorization_endpoint"))
    validate_url(endpoint, allowed_hosts)
    pkce = {"code_challenge": code_challenge(verifier), "code_challenge_method": "S256"}
    return with_query(endpoint, response_type="code", **pkce, **query)


def check_iss(metadata: Object, received: str | None) -> bool:
    """Whether an authorization response came from the issuer that the request went to (RFC 9207)."""
    if received is None:
        return metadata.get("authorization_response_iss_parameter_supported") is not True
    return bool(received == metadata["issuer"])


def code_challenge(verifier: str) -> str:
    return base64url(hashlib.sha256(verifier.encode()).digest())


def with_query(url: str, **query: str | None) -> str:
    """Append the parameters that are not empty to a URL's query."""
    encoded = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
    return f"{url}{'&' if '?' in url else '?'}{encoded}"


def metadata_list(metadata: Object, name: str) -> list[object]:
    """Return a list from metadata, or an empty one if the field is missing or no list."""
    return values if isinstance(values := metadata.get(name), list) else []


def is_valid_token(value: object) -> bool:
    """Whether a value is safe to send in a header."""
    return isinstance(value, str) and _TOKEN.fullmatch(value) is not None


def safe_error_code(code: object) -> str:
    """Return an OAuth error code if it looks like one. A description is never shown: it could say anything."""
    return code if isinstance(code, str) and re.fullmatch("[a-z_]{1,40}", code) else "an error"
