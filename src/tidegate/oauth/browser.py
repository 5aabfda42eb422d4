"""Who is at a browser. Its session is a cookie, which no key or token can stand in for.

A browser sends a cookie to every port of its host. So unless TLS keeps other servers out, each
request must also bring the session's random token: in a form as `csrf`, or else in the address as
`proof`. `pages/session.js` keeps that in storage which only the gateway's own origin can read.
"""

import hmac
import re
import secrets
from typing import NamedTuple
from urllib.parse import urlsplit

from tidegate.core.hosts import is_loopback
from tidegate.core.principal import Principal, person_of
from tidegate.endpoint import pages
from tidegate.endpoint.http.request import Request
from tidegate.endpoint.http.services import Services
from tidegate.oauth.forms import (
    MAX_BODY,
    MAX_FIELDS,
    TELL_AN_ADMINISTRATOR,
    Fields,
    Refusal,
    form_of,
)
from tidegate.store.tickets import Tickets

SESSION_SECONDS = 12 * 3600

_SESSION, _VISIT = "session", "visit"
_TICKET = "session 2"
_PROOF = re.compile(r"^proof=([\w-]*)&?", re.ASCII)


class ProofMissing(Exception):
    """The request has a session's cookie, and has yet to show that it comes from its browser."""

    def __init__(self, known: str | None = None) -> None:
        self.known = known
        """The proof, if it was in the address of the page that led here."""

    async def answer(self, request: Request) -> None:
        if self.known:
            await pages.redirect(request, _with_proof(f"?{request.query}", self.known), 307)
        else:
            await pages.show(request, "resume")


class Visitor(NamedTuple):
    user: str
    groups: list[str]
    vouched_by: str
    csrf: str
    needs_proof: bool

    @property
    def proof(self) -> str:
        return self.csrf if self.needs_proof else ""

    def address_of(self, url: str) -> str:
        """Of one of the gateway's own pages, to redirect this browser to."""
        return _with_proof(url, self.csrf) if self.needs_proof else url

    @property
    def person(self) -> str:
        return person_of(self.user)

    @property
    def principal(self) -> Principal:
        return Principal(self.user, "browser", frozenset(self.groups))


class Browser:
    def __init__(self, services: Services, tickets: Tickets) -> None:
        self._services = services
        self._tickets = tickets

    async def visitor(self, request: Request) -> Visitor | None:
        """Raises `ProofMissing`. Ask once: a proof that is accepted leaves the request's query."""
        if (visitor := await self._session(request)) is None:
            return None
        if shown := _PROOF.match(request.query):
            if not _is_token_of(visitor, shown[1]):
                return None
            request.query = without_proof(request.query)
        if shown or not visitor.needs_proof:
            return visitor
        _follow_referrer(request, visitor)
        if request.method == "GET":
            raise ProofMissing
        return None

    async def has_session(self, request: Request) -> bool:
        """That alone lets nobody in."""
        return await self._session(request) is not None

    async def posted(
        self, request: Request, limit: int = MAX_BODY, most: int = MAX_FIELDS
    ) -> tuple[Visitor, Fields]:
        """A form that one of our own pages has sent, in this very session, and its sender."""
        form, visitor = await form_of(request, limit, most), await self._session(request)
        origin = request.headers.get("origin")
        is_ours = origin is None or self._services.site.has_origin(origin)
        if not (visitor and is_ours and _is_token_of(visitor, form.get("csrf", ""))):
            cause = (
                "This form did not come from the gateway's own page, or you have since signed out."
            )
            advice = "Go back, and load the page again."
            raise Refusal("forged_form", cause, advice, status=403, user=visitor and visitor.user)
        if _PROOF.match(request.query):
            request.query = without_proof(request.query)
        elif visitor.needs_proof:
            _follow_referrer(request, visitor)
        return visitor, form

    def refuse_if_blocked(self, visitor: Visitor) -> None:
        if self._services.pipeline.blocks.stop_principal(visitor.principal):
            cause = "An administrator has blocked you."
            raise Refusal("blocked", cause, TELL_AN_ADMINISTRATOR, status=403, user=visitor.user)

    async def sign_in(self, request: Request, user: str, groups: list[str], by: str) -> Visitor:
        site = self._services.site
        # Browsers take loopback for secure, and send even a `Secure` cookie to its plain ports.
        is_shared = not site.is_secure or is_loopback(urlsplit(site.url).hostname or "")
        # Settled here, so that whoever gets the cookie later cannot pass for a program.
        needs_proof = is_shared and pages.is_browser(request)
        visitor = Visitor(user, groups, by, secrets.token_urlsafe(32), needs_proof)
        session = visitor._asdict()
        cookie = await self._tickets.issue(_TICKET, session, SESSION_SECONDS, visitor.person)
        self._set_cookie(request, _SESSION, cookie, SESSION_SECONDS)
        return visitor

    async def sign_out(self, request: Request) -> None:
        await self._tickets.spend(_TICKET, self._cookie(request, _SESSION) or "")
        self._set_cookie(request, _SESSION, "", 0)

    def mark(self, request: Request) -> str:
        """By which a sign-in ends only in the browser that began it."""
        cookie = self._cookie(request, _VISIT) or secrets.token_urlsafe(32)
        self._set_cookie(request, _VISIT, cookie, 3600)
        return cookie

    def has_mark(self, request: Request, mark: str) -> bool:
        return hmac.compare_digest(self._cookie(request, _VISIT) or "", mark)

    async def _session(self, request: Request) -> Visitor | None:
        cookie = self._cookie(request, _SESSION)
        session = await self._tickets.read(_TICKET, cookie) if cookie else None
        if session is None or self._services.pipeline.directory.has_left(session["user"]):
            return None
        is_vouched_for = session["vouched_by"] in self._services.config.auth.vouchers
        return Visitor(**session) if is_vouched_for else None

    def _cookie(self, request: Request, kind: str) -> str | None:
        pattern = rf"(?:^|[;,] *){self._name(kind)}=([\w-]{{43}})(?![\w-])"
        found = re.search(pattern, request.headers.get("cookie", ""), re.ASCII)
        return found[1] if found else None

    def _set_cookie(self, request: Request, kind: str, value: str, seconds: int) -> None:
        cookie = f"{self._name(kind)}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax"
        site = self._services.site
        if site.is_secure:
            cookie += "; Secure"
        if not site.is_public and (port := urlsplit(site.as_reached(request)).port):
            cookie += f"; Port={port}"  # Browsers ignore this, and Python's cookie jars heed it.
        request.response_headers.append((b"set-cookie", cookie.encode()))

    def _name(self, kind: str) -> str:
        """Browsers keep cookies by host alone, and one machine may run several gateways."""
        site = self._services.site
        port = urlsplit(site.url).port
        return f"{'__Host-' * site.is_secure}tidegate-{kind}" + (f"-{port}" if port else "")


def without_proof(query: str) -> str:
    return _PROOF.sub("", query)


def _is_token_of(visitor: Visitor, token: str) -> bool:
    return hmac.compare_digest(token.encode(), visitor.csrf.encode())


def _follow_referrer(request: Request, visitor: Visitor) -> None:
    """With no script, the proof stays in each page's address, and is handed on to the next."""
    found = _PROOF.match(request.headers.get("referer", "").partition("?")[2])
    if found and _is_token_of(visitor, found[1]):
        raise ProofMissing(visitor.csrf)


def _with_proof(url: str, proof: str) -> str:
    """It goes first. After a stranger's `#`, it would follow later redirects to other sites."""
    path, _, query = url.partition("?")
    return f"{path}?proof={proof}" + (f"&{query}" if query else "")
