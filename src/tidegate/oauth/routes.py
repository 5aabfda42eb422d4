"""What is served under `/oauth` and `/.well-known`, how often, and what a refusal looks like."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from ipaddress import IPv6Network

from tidegate.config.model import Rate
from tidegate.core.errors import UserError
from tidegate.core.text import printable, shortened
from tidegate.endpoint import pages
from tidegate.endpoint.http.origins import answer_preflight
from tidegate.endpoint.http.request import HttpError, Request
from tidegate.endpoint.http.services import Services
from tidegate.endpoint.http.site import RESOURCE_METADATA
from tidegate.guards.budgets import Budgets
from tidegate.identity.links import WELCOME_PATH
from tidegate.oauth import authorize, connect, metadata, oidc
from tidegate.oauth.bearers import Bearers
from tidegate.oauth.browser import Browser, ProofMissing
from tidegate.oauth.clients import Clients
from tidegate.oauth.forms import MAX_BODY, TELL_AN_ADMINISTRATOR, Refusal
from tidegate.oauth.issuers import Issuers
from tidegate.oauth.minting import Mint
from tidegate.oauth.sign_in import SignIn
from tidegate.oauth.tokens import Tokens
from tidegate.store.tickets import Tickets
from tidegate.upstream.accounts import linking
from tidegate.upstream.fetch import FetchError
from tidegate.wire.codec import Object, decode_object

RATES = {"register": Rate(60, 60), "page": Rate(300, 60), "token": Rate(1200, 60)}
"""For each address. A whole office may share one."""

_SERVER_METADATA = "/.well-known/oauth-authorization-server"
_FOR_ANYONE = [(b"access-control-allow-origin", b"*"), (b"cache-control", b"no-store")]

Page = Callable[[Request], Awaitable[None]]
Api = Callable[[Request], Awaitable[Object]]


class OAuth:
    def __init__(self, services: Services) -> None:
        self._services = services
        tickets, issuers = Tickets(services.database, services.secret), Issuers(services)
        self._mint, self._clients = Mint(services), Clients(services)
        self.browser = Browser(services, tickets)
        self._budgets = Budgets()
        self.bearers = Bearers(services, self._mint, issuers)
        sign_in = self.sign_in = SignIn(services, self.browser, issuers, tickets)
        tokens = Tokens(services, self._mint, self._clients, issuers, tickets)
        authorizer = authorize.Authorizer(services, self._clients, self.browser, sign_in, tickets)
        self._connector = connect.Connector(services, self.browser, sign_in, tickets)
        self._pages: dict[tuple[str, str], Page] = {
            ("GET", WELCOME_PATH): sign_in.take_link,
            ("GET", oidc.CALLBACK_PATH): sign_in.take_oidc,
            ("POST", "/oauth/saml/acs"): sign_in.take_saml,
            ("GET", "/oauth/saml/metadata"): sign_in.saml_metadata,
            ("POST", "/oauth/sign-out"): sign_in.sign_out,
            ("GET", linking.CALLBACK_PATH): self._connector.finish,
        }
        self._apis: dict[str, Api] = {}
        if services.asks_for_keys:
            self._pages["GET", authorize.PATH] = authorizer.ask
            self._pages["POST", "/oauth/consent"] = authorizer.decide
            self._apis = {"/oauth/token": tokens.issue, "/oauth/revoke": tokens.revoke}
            self._apis["/oauth/register"] = self._register

    async def handle(self, request: Request, path: str) -> None:
        page = self._pages.get((request.method, path))
        if path.startswith(connect.PATH) and request.method in ("GET", "POST"):
            step = self._connector.offer if request.method == "GET" else self._connector.begin
            page = partial(step, name=path.removeprefix(connect.PATH))
        if page:
            return await self.show(request, path, page)
        # None of the rest reads a cookie, so any web page may ask.
        request.response_headers += _FOR_ANYONE
        if request.method == "OPTIONS":
            return await answer_preflight(request)
        if path in self._apis:
            return await self._answer(request, path)
        if request.method != "GET" or (document := await self._document(request, path)) is None:
            raise HttpError(404, "Nothing is here.")
        return await request.respond(200, document)

    async def _document(self, request: Request, path: str) -> Object | None:
        site, auth = self._services.site, self._services.config.auth
        if path == linking.DOCUMENT_PATH:
            return linking.own_metadata(site.url) | {"client_id": site.url + path}
        if not self._services.asks_for_keys:
            return None
        if path.startswith(RESOURCE_METADATA):
            below = path.removeprefix(RESOURCE_METADATA)
            endpoint = "" if below == site.prefix != "/mcp" else site.inner_path(below)
            resource = site.url_of(endpoint, site.as_reached(request))
            is_endpoint = metadata.ENDPOINT.fullmatch(endpoint)
            return metadata.of_resource(resource, site, auth) if is_endpoint else None
        if path in (_SERVER_METADATA, _SERVER_METADATA + site.prefix):
            return metadata.of_authorization_server(site, auth)
        if path == "/.well-known/openid-configuration" and site.prefix:
            return metadata.in_openid_form(metadata.of_authorization_server(site, auth))
        return await self._mint.public_keys() if path == "/oauth/jwks.json" else None

    async def _register(self, request: Request) -> Object:
        if (wished := decode_object(await request.body(MAX_BODY), 20)) is None:
            raise Refusal("invalid_client_metadata", "The body must be a JSON object.")
        answer = await self._clients.register(wished)
        name = self._services.pipeline.snapshot.redactor.text(answer["client_name"])
        detail = {"name": name, "address": self._services.site.address_of(request)}
        self._services.note("oauth.register", None, answer["client_id"], **detail)
        return answer

    async def _answer(self, request: Request, path: str) -> None:
        is_registration = path == "/oauth/register"
        try:
            if request.method != "POST":
                request.response_headers.append((b"allow", b"POST"))
                raise Refusal("invalid_request", "Send this with POST.", status=405)
            self.count(request, "register" if is_registration else "token")
            status, answer = 201 if is_registration else 200, await self._apis[path](request)
        except (Refusal, HttpError, UserError) as error:
            refusal = self.recorded(request, path, error)
            status, answer = (
                refusal.status,
                {"error": refusal.code, "error_description": str(refusal)},
            )
            if status == 401:
                request.response_headers.append((b"www-authenticate", b'Basic realm="tidegate"'))
        await request.respond(status, answer)

    async def show(self, request: Request, path: str, page: Page, *, counts: bool = True) -> None:
        """A page, or one that says why not."""
        try:
            if counts:
                self.count(request, "page")
            return await page(request)
        except ProofMissing as missing:
            return await missing.answer(request)
        except (Refusal, HttpError, UserError, FetchError) as error:
            refusal = self.recorded(request, path, error)
        if refusal.return_to and refusal.returns_at_once:
            return await pages.redirect(request, refusal.return_to)
        return await pages.show(
            request,
            "notice",
            400 if refusal.status == 401 else refusal.status,
            title="That did not work",
            paragraphs=[str(refusal), refusal.advice],
            back=refusal.return_to,
            base=self._services.site.url,
            visitor=refusal.visitor,
        )

    def count(self, request: Request, kind: str) -> None:
        address = self._services.site.address_of(request)
        if ":" in address and "." not in address:  # One subscriber has a whole network.
            address = str(IPv6Network((address.partition("%")[0], 64), strict=False))
        spend(self._budgets, RATES[kind], (kind, address), request, "your address")

    def recorded(self, request: Request, path: str, error: Exception) -> Refusal:
        refusal, services = as_refusal(error), self._services
        redactor = services.pipeline.snapshot.redactor
        user = refusal.user and printable(shortened(refusal.user, 256))
        client = refusal.client and printable(redactor.text(refusal.client, 256))
        action = "oauth.connect" if path.startswith(connect.PATH) else path[1:].replace("/", ".")
        texts = {"reason": str(error), "redirect_uri": refusal.redirect_uri}
        detail = {name: redactor.text(text, 300) for name, text in texts.items() if text}
        address = services.site.address_of(request)
        services.pipeline.recorder.turn_away(
            action, refusal.code, (user, client), address=address, **detail
        )
        return refusal


def spend(budgets: Budgets, rate: Rate, key: tuple[str, str], request: Request, whom: str) -> None:
    if used_up := budgets.spend([(rate, key)]):
        seconds = max(math.ceil(used_up[1]), 1)
        request.response_headers.append((b"retry-after", b"%d" % seconds))
        cause = f"Too many requests have come from {whom}."
        raise Refusal("slow_down", cause, f"Try again in {seconds} s.", status=429)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HttpError):
        return Refusal("invalid_request", error.body["error"]["message"], status=error.status)
    if isinstance(error, FetchError):
        cause = f"The other side cannot be used: {error}."
        return Refusal("upstream_failed", cause, TELL_AN_ADMINISTRATOR, status=502)
    cause = "The gateway cannot use its database."
    return Refusal("temporarily_unavailable", cause, "Try again in a moment.", status=503)
