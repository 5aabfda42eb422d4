"""Signing a browser in: through the company's provider, or by a link from the command line."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from tidegate.config.auth.model import BY_LINK, BY_SAML
from tidegate.core.clock import new_id
from tidegate.core.hosts import is_loopback
from tidegate.core.principal import OWNER, person_of
from tidegate.endpoint import pages
from tidegate.endpoint.http.request import Request
from tidegate.endpoint.http.services import Services
from tidegate.identity import people
from tidegate.identity.links import WELCOME, WELCOME_PATH
from tidegate.identity.passes import BadToken
from tidegate.identity.vault import Drawer
from tidegate.oauth import oidc
from tidegate.oauth.browser import Browser, Visitor, without_proof
from tidegate.oauth.forms import TELL_AN_ADMINISTRATOR, Refusal, fields_of, form_of
from tidegate.oauth.issuers import Issuers, Person
from tidegate.store.tickets import Tickets
from tidegate.upstream.fetch import FetchError
from tidegate.wire.codec import Object

if TYPE_CHECKING:
    from tidegate.oauth.saml import SamlProvider

STATE_SECONDS = 900
MAX_SAML_RESPONSE = 1_000_000

_STATE = "sign-in"
_LONGEST_QUERY = 8_000


class SignIn:
    def __init__(
        self, services: Services, browser: Browser, issuers: Issuers, tickets: Tickets
    ) -> None:
        self._services = services
        self._browser = browser
        self._issuers = issuers
        self._tickets = tickets
        self._oidc = oidc.OidcProvider(issuers)

    async def require(self, request: Request, path: str, expected: str = OWNER) -> Visitor | None:
        """None if the browser has been sent to sign in, and will then come back."""
        if visitor := await self._browser.visitor(request):
            self._browser.refuse_if_blocked(visitor)
            return visitor
        if len(request.query) > _LONGEST_QUERY:
            raise Refusal("invalid_request", f"The address is over {_LONGEST_QUERY:,} characters.")
        await self.begin(request, f"{quote(path)}?{without_proof(request.query)}", expected)
        return None

    async def begin(self, request: Request, then: str, expected: str = OWNER) -> None:
        site, config = self._services.site, self._services.config
        reached = site.as_reached(request)
        if reached != site.url and is_loopback(urlsplit(reached).hostname or ""):
            return await pages.redirect(request, site.url + then)  # Cookies go by the host's name.
        if config.auth.oidc:
            offline = any(
                s.account and s.account.needs_providers_tokens for s in config.servers.values()
            )
            with _naming("auth.oidc.issuer", "the provider's own `issuer`, to the last slash"):
                url_with, kept = await self._oidc.begin(
                    config.auth.oidc, site, wants_refresh=offline
                )
        elif config.auth.saml:
            with _naming("auth.saml.metadata", "the provider's metadata, in XML"):
                url_with, kept = await self._saml.begin(config.auth.saml, site)
        else:
            as_whom = "" if expected == OWNER else f" --user {shlex.quote(expected)}"
            command = "console" if then.startswith("/console") else "login"
            return await pages.show(request, "await_link", command=f"tidegate {command}{as_whom}")
        kept |= {"then": then, "mark": self._browser.mark(request)}
        state = await self._tickets.issue(_STATE, kept, STATE_SECONDS)
        return await pages.redirect(request, url_with(state))

    async def take_oidc(self, request: Request) -> None:
        services, query = self._services, fields_of(request.query)
        begun, provider = await self._take_state(query.get("state")), services.config.auth.oidc
        self._check_mark(request, begun)
        if provider is None or "verifier" not in begun:
            raise _unsolicited()
        try:
            person, tokens = await self._oidc.finish(provider, services.site, begun, query)
        except (BadToken, FetchError) as fault:
            raise _failed(fault) from None
        await self._admit(person, person.issuer)
        if begun["wants_refresh"]:
            held = tokens | {"id": new_id(), "issuer": person.issuer}
            await services.pipeline.fleet.book.vault.put(Drawer(person_of(person.user), ""), held)
            await services.follower.catch_up()
        await self._welcome(request, _welcome_for(person, begun, person.issuer))

    async def take_saml(self, request: Request) -> None:
        services, form = self._services, await form_of(request, MAX_SAML_RESPONSE)
        if "RelayState" not in form:
            cause = "A sign-in cannot begin at the provider's portal, or lose its `RelayState`."
            raise Refusal("unsolicited", cause, status=403)
        begun, provider = await self._take_state(form["RelayState"]), services.config.auth.saml
        if provider is None or "request_id" not in begun:
            raise _unsolicited()
        try:
            person = await self._saml.finish(provider, services.site, begun, form["SAMLResponse"])
        except (BadToken, FetchError) as fault:
            raise _failed(fault) from None
        await self._admit(person, BY_SAML)
        # A POST from another site brings no cookie of ours. The redirect after it does.
        ticket = await self._tickets.issue(
            WELCOME, _welcome_for(person, begun, BY_SAML), 60, person_of(person.user)
        )
        await pages.redirect(request, f"{services.site.url}{WELCOME_PATH}?ticket={ticket}")

    async def take_link(self, request: Request) -> None:
        welcome = await self._tickets.take(WELCOME, fields_of(request.query)["ticket"])
        if welcome is None:
            advice = "Sign in again. `tidegate login` makes a new link."
            raise Refusal(
                "used_link", "This link has been used, or has expired.", advice, status=403
            )
        if welcome["by"] != BY_LINK:
            self._check_mark(request, welcome)
        await self._welcome(request, welcome)

    async def sign_out(self, request: Request) -> None:
        visitor, _ = await self._browser.posted(request)
        await self._browser.sign_out(request)
        self._services.note("sign_out", visitor.user)
        said = "Apps that you have connected stay so."
        await pages.show(request, "notice", title="You are signed out", paragraphs=[said])

    async def saml_metadata(self, request: Request) -> None:
        if (provider := self._services.config.auth.saml) is None:
            raise Refusal("not_found", "SAML is not set up.", TELL_AN_ADMINISTRATOR, status=404)
        document = self._saml.own_metadata(provider, self._services.site)
        await request.respond(200, document, b"application/samlmetadata+xml")

    async def _welcome(self, request: Request, welcome: Object) -> None:
        user = welcome["user"]
        await self._services.record("sign_in", user, by=welcome["by"], groups=welcome["groups"])
        visitor = await self._browser.sign_in(request, user, welcome["groups"], welcome["by"])
        base = self._services.site.url
        if welcome["then"]:
            return await pages.redirect(request, visitor.address_of(base + welcome["then"]))
        said = "You can close this tab, and go back to the one that asked you to sign in."
        title = f"You are signed in as {user}"
        return await pages.show(
            request, "notice", title=title, paragraphs=[said], base=base, visitor=visitor
        )

    async def _admit(self, person: Person, by: str) -> None:
        try:
            await self._issuers.admit(person)
        except BadToken as fault:
            cause = f"You cannot sign in as {person.user[:256]}: {fault}."
            raise Refusal(
                "not_admitted", cause, TELL_AN_ADMINISTRATOR, status=403, user=person.user
            ) from None
        async with self._services.database.write() as connection:
            name = person_of(person.user)
            await people.note_sign_in(connection, person.issuer, name, by, person.groups)
        await self._services.follower.catch_up()

    async def _take_state(self, state: str | None) -> Object:
        if not state or (begun := await self._tickets.take(_STATE, state)) is None:
            raise _unsolicited()
        return begun

    def _check_mark(self, request: Request, begun: Object) -> None:
        if not self._browser.has_mark(request, begun["mark"]):
            cause = "This sign-in began in another browser, or this one does not keep cookies."
            raise Refusal("other_browser", cause, status=403)

    @cached_property
    def _saml(self) -> "SamlProvider":
        from tidegate.oauth.saml import SamlProvider

        return SamlProvider()


@contextmanager
def _naming(setting: str, expected: str) -> Iterator[None]:
    """A failed fetch names only a host, and not the setting that led there."""
    try:
        yield
    except FetchError as fault:
        cause = f"The provider in `{setting}` cannot be used: {fault}."
        advice = f"{TELL_AN_ADMINISTRATOR} That setting must be {expected}."
        raise Refusal("upstream_failed", cause, advice, status=502) from None


def _welcome_for(person: Person, begun: Object, by: str) -> Object:
    who = {"user": person.user, "groups": person.groups}
    return who | {"then": begun["then"], "mark": begun["mark"], "by": by}


def _unsolicited() -> Refusal:
    cause = "The gateway did not ask for this sign-in, or it has expired or been used."
    return Refusal("unsolicited", cause, status=403)


def _failed(fault: Exception) -> Refusal:
    advice = "Connect again from your app. If this comes back, show it to whoever runs the gateway."
    return Refusal(
        "sign_in_failed", f"The sign-in failed: {str(fault).rstrip('.')}.", advice, status=403
    )
