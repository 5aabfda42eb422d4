"""The pages at which a person connects their account at a server."""

from urllib.parse import urlsplit

from tidegate.config.model import Remote
from tidegate.endpoint import pages
from tidegate.endpoint.http.request import Request
from tidegate.endpoint.http.services import Services
from tidegate.identity.vault import Drawer
from tidegate.oauth.browser import Browser, Visitor
from tidegate.oauth.forms import TELL_AN_ADMINISTRATOR, Refusal, fields_of
from tidegate.oauth.sign_in import STATE_SECONDS, SignIn
from tidegate.store.tickets import Tickets
from tidegate.upstream.accounts.book import connect_path
from tidegate.upstream.accounts.challenge import Challenge
from tidegate.upstream.accounts.client import check_iss, error_code, is_token, with_query
from tidegate.upstream.accounts.credentials import Anonymous
from tidegate.upstream.accounts.linking import Linking
from tidegate.upstream.accounts.sources import Source
from tidegate.upstream.fetch import checked_host
from tidegate.upstream.server import Server

PATH = "/oauth/connect/"

_STATE = "account"
_ASK_AGAIN = "Try the tool again in your app, which gives you a link of your own."


class Connector:
    def __init__(
        self, services: Services, browser: Browser, sign_in: SignIn, tickets: Tickets
    ) -> None:
        self._services = services
        self._browser = browser
        self._sign_in = sign_in
        self._tickets = tickets
        self._book = services.pipeline.fleet.book

    async def offer(self, request: Request, name: str) -> None:
        query, site = fields_of(request.query), self._services.site
        meant = self._owner_of_link(request, name)
        visitor = await self._sign_in.require(request, PATH + name, meant)
        if visitor is None:
            return None
        _check_is_theirs(visitor, meant)
        server, linking = self._find(name, visitor)
        account, address = server.config.account, server.config.address
        assert account and isinstance(address, Remote)
        if account.needs_providers_tokens and "again" not in query:
            return await self._sign_in.begin(
                request, f"{connect_path(name)}?{request.query}&again=1"
            )
        if not account.is_connected_by_hand:
            return await self._done(request, visitor, name)
        authority, scopes = (
            await linking.plan(_challenge(server)) if account.type == "oauth" else (None, [])
        )
        endpoint = authority and str(authority.metadata.get("authorization_endpoint"))
        return await pages.show(
            request,
            "connect",
            base=site.url,
            visitor=visitor,
            server=name,
            action=f"{site.url}{connect_path(name)}?{request.query}",
            host=urlsplit(address.url).hostname,
            authority=authority and checked_host(endpoint, authority.trust),
            scopes=scopes,
        )

    async def begin(self, request: Request, name: str) -> None:
        visitor, form = await self._browser.posted(request)
        self._browser.refuse_if_blocked(visitor)
        _check_is_theirs(visitor, self._owner_of_link(request, name))
        server, linking = self._find(name, visitor)
        if server.config.account and server.config.account.type == "key":
            if not is_token(key := form["key"].strip().removeprefix("Bearer ")):
                cause = "That is no key: it has a space or an odd character."
                raise Refusal("invalid_request", cause, "Go back, and copy it again.")
            await linking.keep_key(key)
            return await self._connected(request, visitor, name)
        url, begun = await linking.begin(_challenge(server))
        begun |= {"server": name, "person": visitor.person}
        state = await self._tickets.issue(_STATE, begun, STATE_SECONDS, visitor.person)
        return await pages.redirect(request, with_query(url, state=state))

    async def finish(self, request: Request) -> None:
        query, visitor = fields_of(request.query), await self._browser.visitor(request)
        if (begun := await self._tickets.take(_STATE, query["state"])) is None:
            raise Refusal(
                "unsolicited", "This answer has expired, or been used.", _ASK_AGAIN, status=403
            )
        if visitor is None:
            cause = "This browser is not the one that began to connect the account."
            raise Refusal("wrong_person", cause, _ASK_AGAIN, status=403)
        _check_is_theirs(visitor, begun["person"])
        if not check_iss(begun["metadata"], query.get("iss")):
            cause = "The answer came from another authorization server than the one that was asked."
            raise Refusal(
                "wrong_issuer", cause, TELL_AN_ADMINISTRATOR, status=403, user=visitor.user
            )
        if "error" in query:
            cause = f"The account was not connected: its server said {error_code(query['error'])}."
            raise Refusal("access_denied", cause, _ASK_AGAIN, user=visitor.user)
        await self._find(begun["server"], visitor)[1].finish(begun, query["code"])
        await self._connected(request, visitor, begun["server"])

    async def _connected(self, request: Request, visitor: Visitor, name: str) -> None:
        self._services.note("account.connect", visitor.user, server=name)
        await self._services.follower.catch_up()
        await self._done(request, visitor, name)

    async def _done(self, request: Request, visitor: Visitor, name: str) -> None:
        title, said = f"{name} is connected", ["You can go back to your app."]
        await pages.show(
            request,
            "notice",
            base=self._services.site.url,
            visitor=visitor,
            title=title,
            paragraphs=said,
        )

    def _owner_of_link(self, request: Request, name: str) -> str:
        # The link stands in a sentence, and is often copied with what follows it.
        sealed = fields_of(request.query)["for"].rstrip(",.")
        if (owner := self._book.owner_of_link(name, sealed)) is None:
            cause = "This link has expired, or was altered."
            raise Refusal("used_link", cause, _ASK_AGAIN, status=403)
        return owner

    def _find(self, name: str, visitor: Visitor) -> tuple[Server, Linking]:
        """The link was given to someone who may use the server, so nothing more is asked."""
        server = self._services.pipeline.fleet.servers.get(name)
        address, account = (
            (server.config.address, server.config.account) if server else (None, None)
        )
        if not (server and server.tenants and account and isinstance(address, Remote)):
            cause = "There is no such server that takes a personal account."
            raise Refusal("not_found", cause, TELL_AN_ADMINISTRATOR, status=404, user=visitor.user)
        source = Source(self._book, Drawer(visitor.person, name), address.url, account)
        return server, Linking(source, self._services.site.url)


def _check_is_theirs(visitor: Visitor, meant: str) -> None:
    if visitor.person != meant:
        cause = f"This link was made for someone else, and you are signed in as {visitor.user}."
        advice = (
            "If it was sent to you, do not use it. If both are you, sign out and open it again."
        )
        refusal = Refusal("wrong_person", cause, advice, status=403, user=visitor.user)
        refusal.visitor = visitor
        raise refusal


def _challenge(server: Server) -> Challenge | None:
    return server.credential.challenge if isinstance(server.credential, Anonymous) else None
