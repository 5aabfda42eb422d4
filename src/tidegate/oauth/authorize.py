"""The authorization endpoint, and the consent that a person gives there."""

import re
import secrets
import time
from urllib.parse import urlsplit

from tidegate.core import redirects
from tidegate.core.hosts import is_loopback
from tidegate.endpoint import pages
from tidegate.endpoint.http.request import Request
from tidegate.endpoint.http.services import Services
from tidegate.oauth.browser import Browser
from tidegate.oauth.clients import Client, Clients, is_allowed, not_allowed
from tidegate.oauth.forms import Fields, Refusal, fields_of
from tidegate.oauth.metadata import endpoint_of
from tidegate.oauth.sign_in import SignIn
from tidegate.oauth.tokens import CODE, GRANT_DAYS
from tidegate.store.tickets import Tickets
from tidegate.upstream.accounts.client import with_query
from tidegate.wire.codec import Object

PATH = "/oauth/authorize"
CONSENT_SECONDS, CODE_SECONDS = 900, 120

_CHALLENGE = re.compile(r"[\w-]{43}", re.ASCII)
_FAULT_OF_THE_APP = "This is a fault of the app. Update it, or tell its makers."


class Authorizer:
    def __init__(
        self,
        services: Services,
        clients: Clients,
        browser: Browser,
        sign_in: SignIn,
        tickets: Tickets,
    ) -> None:
        self._services = services
        self._clients = clients
        self._browser = browser
        self._sign_in = sign_in
        self._tickets = tickets
        self._box = services.secret.box_for("consent 1")

    async def ask(self, request: Request) -> None:
        """Each time: on a person's own computer, any program can pose as a client seen before."""
        query, site = fields_of(request.query), self._services.site
        client = await self._clients.find(query["client_id"])
        wish = self._wish(client, query)
        if (visitor := await self._sign_in.require(request, PATH)) is None:
            return
        target = urlsplit(wish["redirect_uri"])
        is_web = target.scheme in ("http", "https")
        # In an app's own scheme, what looks like a host is only its word.
        place = target.hostname or "" if is_web else f"{target.scheme}:"
        is_local = not is_web or is_loopback(place)
        await pages.show(
            request,
            "consent",
            base=site.url,
            visitor=visitor,
            client=client,
            destination=f"an app on your computer ({place})" if is_local else place,
            is_local=is_local,
            redirect_uri=wish["redirect_uri"],
            resource=site.url_of(wish["endpoint"]),
            days=GRANT_DAYS,
            sealed=self._box.seal(
                {"wish": wish, "until": time.time() + CONSENT_SECONDS}, visitor.csrf.encode()
            ),
        )

    async def decide(self, request: Request) -> None:
        visitor, form = await self._browser.posted(request)
        self._browser.refuse_if_blocked(visitor)
        opened = self._box.open(form["request"], visitor.csrf.encode())
        if opened is None or time.time() > opened["until"]:
            cause = "This consent page has expired, or was made for someone else."
            raise Refusal("forged_form", cause, status=403, user=visitor.user)
        wish = opened["wish"]
        if form.get("decision") != "allow":
            refusal = Refusal(
                "access_denied", "The user said no.", user=visitor.user, client=wish["client"]
            )
            raise self._returned(refusal, wish, at_once=True)
        redirect_uri = self._services.pipeline.snapshot.redactor.text(wish["redirect_uri"])
        detail = {"redirect_uri": redirect_uri, "endpoint": wish["endpoint"]}
        await self._services.record("oauth.consent", visitor.user, wish["client"], **detail)
        who = {"user": visitor.user, "groups": visitor.groups, "by": visitor.vouched_by}
        who["grant"] = secrets.token_hex(16)
        code = await self._tickets.issue(CODE, wish | who, CODE_SECONDS, visitor.person)
        await pages.redirect(request, self._answer(wish, code=code))

    def _wish(self, client: Client, query: Fields) -> Object:
        only = client.redirect_uris[0] if len(client.redirect_uris) == 1 else ""
        redirect_uri = query.get("redirect_uri", only)
        if not redirects.is_among(redirect_uri, client.redirect_uris):
            cause = "The app wants you sent to an address that it has not registered."
            advice = (
                "If you did not just connect an app, close this page. Otherwise tell its makers."
            )
            raise Refusal(
                "invalid_redirect_uri", cause, advice, client=client.id, redirect_uri=redirect_uri
            )
        if not is_allowed(self._services.config.auth, client.id, redirect_uri):
            raise not_allowed(client.id, redirect_uri)
        wish = {"client": client.id, "redirect_uri": redirect_uri, "state": query.get("state")}
        try:
            if query["response_type"] != "code":
                raise Refusal(
                    "unsupported_response_type", "`response_type` must be code.", _FAULT_OF_THE_APP
                )
            challenge = query.get("code_challenge", "")
            if query.get("code_challenge_method") != "S256" or not _CHALLENGE.fullmatch(challenge):
                raise Refusal("invalid_request", "PKCE with S256 is required.", _FAULT_OF_THE_APP)
            site = self._services.site
            endpoint = endpoint_of(site, query.get("resource", site.url))
        except Refusal as refusal:
            refusal.client = client.id
            # Anyone can register a web site, and must not get an open redirect to it for that.
            is_trusted = client.known is not None or redirects.is_loopback_uri(redirect_uri)
            raise self._returned(refusal, wish, at_once=is_trusted) from None
        return wish | {"challenge": challenge, "endpoint": endpoint}

    def _returned(self, refusal: Refusal, wish: Object, *, at_once: bool) -> Refusal:
        refusal.return_to = self._answer(wish, error=refusal.code, error_description=str(refusal))
        refusal.returns_at_once = at_once
        return refusal

    def _answer(self, wish: Object, **said: str) -> str:
        return with_query(
            wish["redirect_uri"], **said, state=wish["state"], iss=self._services.site.url
        )
