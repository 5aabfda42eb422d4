"""The context that each page handler and template gets."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.console import permissions, render
from tidegate.auth.identity.grants import select_client_names
from tidegate.auth.oauth.browser_sessions import SessionUser
from tidegate.auth.oauth.forms import CONTACT_ADMIN_ADVICE, FormFields, OAuthError
from tidegate.core.call import Caller
from tidegate.core.net.request import HttpRequest
from tidegate.core.wire.revisions import Era
from tidegate.endpoint import pages
from tidegate.endpoint.requests import client_traits_for
from tidegate.runtime.runtime import Runtime
from tidegate.security.approvals.store import count_open

ROOT = "/console"
PAGE_SIZE = 50

_CONSOLE_CLIENT = client_traits_for(Era.MODERN, {"elicitation": {}})

T = TypeVar("T")


class Paged(NamedTuple, Generic[T]):
    """One page of a longer list. `number` starts at 1."""

    items: Sequence[T]
    total: int
    number: int

    @property
    def start(self) -> int:
        return (self.number - 1) * PAGE_SIZE

    @property
    def has_more(self) -> bool:
        return self.start + PAGE_SIZE < self.total


@dataclass
class PageContext:
    """One request from a signed-in person: who they are, what they sent, and the ways to respond."""

    request: HttpRequest
    session_user: SessionUser
    runtime: Runtime
    reload: Callable[[str], Awaitable[object]] | None
    section: str | None = None
    query: FormFields = field(default_factory=FormFields)
    form: FormFields = field(default_factory=FormFields)

    @cached_property
    def is_admin(self) -> bool:
        return permissions.is_admin(self.runtime, self.session_user)

    @cached_property
    def caller(self) -> Caller:
        """The user as a caller of tools, for access rules and the playground."""
        return Caller(self.session_user.principal, _CONSOLE_CLIENT)

    @property
    def admin(self) -> AdminContext:
        """The context for an administrative action by this user. It checks no permission."""
        return AdminContext(self.runtime.database, self.runtime.secret, self.runtime.audit, self.session_user.user)

    def require_admin(self) -> None:
        if not self.is_admin:
            raise OAuthError("not_allowed", "That is for those under `auth.admins`.", CONTACT_ADMIN_ADVICE, status=403)

    def may_manage(self, person: str) -> bool:
        return self.is_admin or person == self.session_user.person

    def query_int(self, name: str) -> int | None:
        text = self.query.get(name, "")
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 18 else None

    def matches_search(self, *texts: object) -> bool:
        """Whether these texts, taken together, hold each word in the page's search box."""
        if not self._search_words:
            return True
        whole = " ".join(str(text) for text in texts if text).casefold()
        return all(word in whole for word in self._search_words)

    def paginate(self, items: Sequence[T]) -> Paged[T]:
        number = max(min(self.query_int("page") or 1, (len(items) - 1) // PAGE_SIZE + 1), 1)
        return Paged(items[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], len(items), number)

    def url(self, /, *path: str, **query: object) -> str:
        """Build the URL of a console page. Empty parts and parameters are left out."""
        parts = "".join(f"/{quote(part, safe='', errors='replace')}" for part in path if part)
        given = {name: value for name, value in query.items() if value not in (None, "")}
        query_string = f"?{urlencode(given, errors='replace')}" if given else ""
        return quote(self.runtime.public_url.prefix) + ROOT + parts + query_string

    def url_with(self, **changes: object) -> str:
        """Build this page's URL with some of its query changed. None removes a parameter."""
        path = self.request.path.removeprefix(ROOT)
        return self.url(*path.split("/"), **{**self.query, "done": None} | changes)

    async def redirect(self, /, *path: str, **query: object) -> None:
        """Redirect after a change. The caches are refreshed first, so that the next page shows it."""
        await self.runtime.cache_sync.refresh()
        await pages.redirect(self.request, self.session_user.url_with_proof(self.url(*path, **query)))

    async def render(self, template: str, status: int = 200, clients: Iterable[str | None] = (), **values: Any) -> None:
        """Respond with a page. `clients` are the ids of the apps whose names it will show."""
        person = None if permissions.may_see_others(self.runtime, self.session_user) else self.session_user.person
        async with self.runtime.database.read() as connection:
            waiting = await count_open(connection, person)
            names = await select_client_names(connection, set(filter(None, clients)))
        values |= {"ctx": self, "url": self.url, "waiting": waiting, "client_names": names}
        await render.send_page(self.request, template, status, values)

    @cached_property
    def _search_words(self) -> list[str]:
        return self.query.get("q", "").casefold().split()[:10]


def not_found(cause: str) -> OAuthError:
    return OAuthError("not_found", cause, "", status=404)
