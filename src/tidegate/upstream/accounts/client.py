"""Being an OAuth client: of a server's authorization server, or of the company's provider."""

import base64
import hashlib
import re
import secrets
import time
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlencode

from tidegate.store.box import as_text
from tidegate.upstream.accounts.challenge import scopes_in
from tidegate.upstream.fetch import FetchError, Trust, checked_host, fetch
from tidegate.wire.codec import Object

JWT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"

_TOKEN = re.compile("[!-~]{1,32000}")
_ALGORITHM_OF_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}


class Denied(FetchError):
    """The token endpoint understood, and said no."""

    def __init__(self, host: str, code: object) -> None:
        self.code = error_code(code)
        super().__init__(f"{host} refused, with {self.code}")


@dataclass(frozen=True)
class Client:
    issuer: str
    token_endpoint: str
    id: str
    method: str
    """How it proves itself, as in `token_endpoint_auth_method`."""
    secret: str | None = field(default=None, repr=False)
    """With `private_key_jwt`, the key."""

    @staticmethod
    def at(
        metadata: Object, id: str, secret: str | None, private_key: str | None = None
    ) -> "Client":
        methods = listed(metadata, "token_endpoint_auth_methods_supported")
        posts = "client_secret_post" in methods and "client_secret_basic" not in methods
        method = "client_secret_post" if posts else "none"
        client = Client(metadata["issuer"], str(metadata.get("token_endpoint")), id, method)
        return client.proving_with(secret, private_key)

    def proving_with(self, secret: str | None, private_key: str | None) -> "Client":
        if private_key:
            return replace(self, method="private_key_jwt", secret=private_key)
        usual = self.method if self.method == "client_secret_post" else "client_secret_basic"
        return replace(self, method=usual if secret else "none", secret=secret)

    async def request(self, trust: Trust, **form: str | None) -> Object:
        """The tokens, with `expires_at` if their life is known."""
        headers = {"content-type": "application/x-www-form-urlencoded"}
        if self.method == "client_secret_basic":
            pair = f"{quote(self.id, safe='')}:{quote(self.secret or '', safe='')}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif self.method == "private_key_jwt":
            form |= {"client_assertion_type": JWT_ASSERTION, "client_assertion": self._assertion()}
        else:
            form["client_secret"] = self.secret if self.method == "client_secret_post" else None
        form["client_id"] = None if "authorization" in headers else self.id
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        fetched = await fetch(self.token_endpoint, trust, body, headers)
        answer = fetched.json()
        if fetched.status < 500 and fetched.status != 429 and answer.get("error"):
            raise Denied(fetched.host, answer["error"])
        fetched.checked()
        names = ("access_token", "refresh_token", "id_token")
        tokens: Object = {name: answer[name] for name in names if is_token(answer.get(name))}
        if "access_token" not in tokens:
            raise FetchError(f"{fetched.host} gave no usable access token")
        if granted := scopes_in(str(answer.get("scope") or "").split()):
            tokens["scopes"] = list(granted)
        life = re.fullmatch(r"([1-9]\d{0,9})(\.\d+)?", str(answer.get("expires_in")), re.ASCII)
        now = time.time()
        return tokens | {"issued_at": now, "expires_at": now + int(life[1]) if life else None}

    def _assertion(self) -> str:
        from cryptography.hazmat.primitives.asymmetric import ec, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
        from joserfc import jwk, jwt

        loaded, now = load_pem_private_key((self.secret or "").encode(), None), int(time.time())
        key: jwk.RSAKey | jwk.ECKey
        if isinstance(loaded, rsa.RSAPrivateKey):
            key, algorithm = jwk.RSAKey.import_key(loaded), "RS256"
        elif isinstance(loaded, ec.EllipticCurvePrivateKey):
            key = jwk.ECKey.import_key(loaded)
            algorithm = _ALGORITHM_OF_CURVE.get(key.curve_name, "ES256K")
        else:
            raise FetchError("its `private_key` is neither an RSA nor an EC key")
        who = {"iss": self.id, "sub": self.id, "aud": self.issuer, "jti": secrets.token_urlsafe()}
        return jwt.encode({"alg": algorithm}, who | {"iat": now, "exp": now + 60}, key, [algorithm])


def authorization_url(metadata: Object, trust: Trust, verifier: str, **query: str | None) -> str:
    endpoint = str(metadata.get("authorization_endpoint"))
    checked_host(endpoint, trust)
    pkce = {"code_challenge": code_challenge(verifier), "code_challenge_method": "S256"}
    return with_query(endpoint, response_type="code", **pkce, **query)


def check_iss(metadata: Object, received: str | None) -> bool:
    """RFC 9207: whether a response came from the issuer that the request went to."""
    if received is None:
        return metadata.get("authorization_response_iss_parameter_supported") is not True
    return bool(received == metadata["issuer"])


def code_challenge(verifier: str) -> str:
    return as_text(hashlib.sha256(verifier.encode()).digest())


def with_query(url: str, **query: str | None) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
    return f"{url}{'&' if '?' in url else '?'}{given}"


def listed(metadata: Object, name: str) -> list[object]:
    return values if isinstance(values := metadata.get(name), list) else []


def is_token(value: object) -> bool:
    """It will stand in a header."""
    return isinstance(value, str) and _TOKEN.fullmatch(value) is not None


def error_code(code: object) -> str:
    """Only the code is shown of another's error: its prose could say anything."""
    return code if isinstance(code, str) and re.fullmatch("[a-z_]{1,40}", code) else "an error"
