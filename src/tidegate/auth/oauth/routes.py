"""What is served under `/oauth` and `/.well-known`, how often, and what a refusal looks like."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from ipaddress import IPv6Network

from tidegate.auth.identity.login_links import LOGIN_LINK_PATH
from tidegate.auth.oauth import authorize, connect_account, metadata, oidc
from tidegate.auth.oauth.browser_sessions import BrowserSessions, ProofMissing
from tidegate.auth.oauth.clients import OAuthClientRegistry
from tidegate.auth.oauth.external_issuers import ExternalIssuers
from tidegate.auth.oauth.forms import CONTACT_ADMIN_ADVICE, MAX_BODY_BYTES, OAuthError
from tidegate.auth.oauth.issuer import TokenIssuer
from tidegate.auth.oauth.sign_in import SignInFlow
from tidegate.auth.oauth.token_endpoint import TokenEndpoint
from tidegate.auth.oauth.verifier import TokenVerifier
from tidegate.config.units import Rate
from tidegate.core.errors import UserError
from tidegate.core.net.public_url import RESOURCE_METADATA_PATH
from tidegate.core.net.request import HttpError, HttpRequest
from tidegate.core.net.safe_fetch import FetchError
from tidegate.core.text import printable, shorten
from tidegate.core.wire.codec import Object, decode_object
from tidegate.endpoint import pages
from tidegate.endpoint.http.origins import serve_preflight
from tidegate.runtime.runtime import Runtime
from tidegate.store.cluster.rate_limiter import LocalRateLimiter
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.upstream.accounts import auth_code_flow

RATE_LIMITS = {"register": Rate(60, 60), "page": Rate(300, 60), "token": Rate(1200, 60)}
"""For each address. A whole office may share one."""

_SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
_PUBLIC_HEADERS = [(b"access-control-allow-origin", b"*"), (b"cache-control", b"no-store")]

PageRoute = Callable[[HttpRequest], Awaitable[None]]
ApiRoute = Callable[[HttpRequest], Awaitable[Object]]


class OAuthRoutes:
    def __init__(self, runtime: Runtime, *, requires_auth: bool) -> None:
        self._runtime, self._requires_auth = runtime, requires_auth
        one_time_tokens, issuers = (OneTimeTokens(runtime.database, runtime.secret), ExternalIssuers(runtime))
        self._token_issuer, self._clients = TokenIssuer(runtime), OAuthClientRegistry(runtime)
        self.browser_sessions = BrowserSessions(runtime, one_time_tokens)
        self._rate_limiter = LocalRateLimiter()
        self.token_verifier = TokenVerifier(runtime, self._token_issuer, issuers)
        sign_in = self.sign_in = SignInFlow(runtime, self.browser_sessions, issuers, one_time_tokens)
        token_endpoint = TokenEndpoint(runtime, self._token_issuer, self._clients, issuers, one_time_tokens)
        authorizer = authorize.AuthorizationEndpoint(
            runtime, self._clients, self.browser_sessions, sign_in, one_time_tokens
        )
        self._connect_pages = connect_account.ConnectAccountPages(
            runtime, self.browser_sessions, sign_in, one_time_tokens
        )
        self._pages: dict[tuple[str, str], PageRoute] = {
            ("GET", LOGIN_LINK_PATH): sign_in.handle_login_link,
            ("GET", oidc.CALLBACK_PATH): sign_in.handle_oidc_callback,
            ("POST", "/oauth/saml/acs"): sign_in.handle_saml_response,
            ("GET", "/oauth/saml/metadata"): sign_in.saml_metadata,
            ("POST", "/oauth/sign-out"): sign_in.sign_out,
            ("GET", auth_code_flow.CALLBACK_PATH): self._connect_pages.handle_callback,
        }
        self._apis: dict[str, ApiRoute] = {}
        if requires_auth:
            self._pages["GET", authorize.PATH] = authorizer.show_consent
            self._pages["POST", "/oauth/consent"] = authorizer.handle_consent
            self._apis = {"/oauth/token": token_endpoint.issue, "/oauth/revoke": token_endpoint.revoke}
            self._apis["/oauth/register"] = self._register

    async def handle(self, request: HttpRequest, path: str) -> None:
        page = self._pages.get((request.method, path))
        if path.startswith(connect_account.PATH) and request.method in ("GET", "POST"):
            step = self._connect_pages.show_form if request.method == "GET" else self._connect_pages.handle_form
            page = partial(step, name=path.removeprefix(connect_account.PATH))
        if page:
            return await self.serve_page(request, path, page)
        # None of the rest reads a cookie, so any web page may ask.
        request.response_headers += _PUBLIC_HEADERS
        if request.method == "OPTIONS":
            return await serve_preflight(request)
        if path in self._apis:
            return await self._serve_api(request, path)
        if request.method != "GET" or (document := await self._discovery_document(request, path)) is None:
            raise HttpError(404, "Nothing is here.")
        return await request.respond(200, document)

    async def _discovery_document(self, request: HttpRequest, path: str) -> Object | None:
        public_url, auth = self._runtime.public_url, self._runtime.config.auth
        if path == auth_code_flow.CLIENT_METADATA_PATH:
            return auth_code_flow.client_metadata(public_url.base) | {"client_id": public_url.base + path}
        if not self._requires_auth:
            return None
        if path.startswith(RESOURCE_METADATA_PATH):
            suffix = path.removeprefix(RESOURCE_METADATA_PATH)
            endpoint = "" if suffix == public_url.prefix != "/mcp" else public_url.strip_prefix(suffix)
            resource = public_url.url_for(endpoint, public_url.base_for_request(request))
            is_endpoint = metadata.ENDPOINT_PATTERN.fullmatch(endpoint)
            return metadata.protected_resource_metadata(resource, public_url, auth) if is_endpoint else None
        if path in (_SERVER_METADATA_PATH, _SERVER_METADATA_PATH + public_url.prefix):
            return metadata.authorization_server_metadata(public_url, auth)
        if path == "/.well-known/openid-configuration" and public_url.prefix:
            return metadata.openid_configuration(metadata.authorization_server_metadata(public_url, auth))
        return await self._token_issuer.public_keys() if path == "/oauth/jwks.json" else None

    async def _register(self, request: HttpRequest) -> Object:
        if (client_metadata := decode_object(await request.body(MAX_BODY_BYTES), 20)) is None:
            raise OAuthError("invalid_client_metadata", "The body must be a JSON object.")
        answer = await self._clients.register(client_metadata)
        name = self._runtime.snapshot.redactor.text(answer["client_name"])
        detail = {"name": name, "address": self._runtime.public_url.client_address(request)}
        self._runtime.record_later("oauth.register", None, answer["client_id"], **detail)
        return answer

    async def _serve_api(self, request: HttpRequest, path: str) -> None:
        is_registration = path == "/oauth/register"
        try:
            if request.method != "POST":
                request.response_headers.append((b"allow", b"POST"))
                raise OAuthError("invalid_request", "Send this with POST.", status=405)
            self.check_rate_limit(request, "register" if is_registration else "token")
            status, answer = 201 if is_registration else 200, await self._apis[path](request)
        except (OAuthError, HttpError, UserError) as error:
            oauth_error = self.record_error(request, path, error)
            status, answer = (oauth_error.status, {"error": oauth_error.code, "error_description": str(oauth_error)})
            if status == 401:
                request.response_headers.append((b"www-authenticate", b'Basic realm="tidegate"'))
        await request.respond(status, answer)

    async def serve_page(self, request: HttpRequest, path: str, page: PageRoute, *, rate_limited: bool = True) -> None:
        """A page, or one that says why not."""
        try:
            if rate_limited:
                self.check_rate_limit(request, "page")
            return await page(request)
        except ProofMissing as missing:
            return await missing.respond(request)
        except (OAuthError, HttpError, UserError, FetchError) as error:
            oauth_error = self.record_error(request, path, error)
        if oauth_error.redirect_url and oauth_error.redirects_immediately:
            return await pages.redirect(request, oauth_error.redirect_url)
        return await pages.render(
            request,
            "notice",
            400 if oauth_error.status == 401 else oauth_error.status,
            title="That did not work",
            paragraphs=[str(oauth_error), oauth_error.advice],
            back=oauth_error.redirect_url,
            base=self._runtime.public_url.base,
            visitor=oauth_error.session_user,
        )

    def check_rate_limit(self, request: HttpRequest, kind: str) -> None:
        address = self._runtime.public_url.client_address(request)
        if ":" in address and "." not in address:  # One subscriber has a whole network.
            address = str(IPv6Network((address.partition("%")[0], 64), strict=False))
        enforce_rate_limit(self._rate_limiter, RATE_LIMITS[kind], (kind, address), request, "your address")

    def record_error(self, request: HttpRequest, path: str, error: Exception) -> OAuthError:
        oauth_error, runtime = to_oauth_error(error), self._runtime
        redactor = runtime.snapshot.redactor
        user = oauth_error.user and printable(shorten(oauth_error.user, 256))
        client = oauth_error.client and printable(redactor.text(oauth_error.client, 256))
        action = "oauth.connect" if path.startswith(connect_account.PATH) else path[1:].replace("/", ".")
        texts = {"reason": str(error), "redirect_uri": oauth_error.rejected_redirect_uri}
        detail = {name: redactor.text(text, 300) for name, text in texts.items() if text}
        address = runtime.public_url.client_address(request)
        runtime.recorder.record_rejection(action, oauth_error.code, (user, client), address=address, **detail)
        return oauth_error


def enforce_rate_limit(
    rate_limiter: LocalRateLimiter, rate: Rate, key: tuple[str, str], request: HttpRequest, source: str
) -> None:
    if exceeded := rate_limiter.acquire([(rate, key)]):
        seconds = max(math.ceil(exceeded[1]), 1)
        request.response_headers.append((b"retry-after", b"%d" % seconds))
        cause = f"Too many requests have come from {source}."
        raise OAuthError("slow_down", cause, f"Try again in {seconds} s.", status=429)


def to_oauth_error(error: Exception) -> OAuthError:
    if isinstance(error, OAuthError):
        return error
    if isinstance(error, HttpError):
        return OAuthError("invalid_request", error.body["error"]["message"], status=error.status)
    if isinstance(error, FetchError):
        cause = f"The other side cannot be used: {error}."
        return OAuthError("upstream_failed", cause, CONTACT_ADMIN_ADVICE, status=502)
    cause = "The gateway cannot use its database."
    return OAuthError("temporarily_unavailable", cause, "Try again in a moment.", status=503)
