"""One request from a signed-in person: who they are, what they sent, and the ways to answer."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import quote, urlencode

from tidegate.approvals.held import count_open
from tidegate.console import rendering, rights
from tidegate.core.call import Caller
from tidegate.endpoint import pages
from tidegate.endpoint.http.request import Request
from tidegate.endpoint.http.services import Services
from tidegate.endpoint.intake import traits_of
from tidegate.oauth.browser import Visitor
from tidegate.oauth.forms import TELL_AN_ADMINISTRATOR, Fields, Refusal
from tidegate.store.grants import names_of_clients
from tidegate.wire.revisions import Era

ROOT = "/console"
PAGE_SIZE = 50

_ANSWERS_FORMS = traits_of(Era.MODERN, {"elicitation": {}})

T = TypeVar("T")


class Controls(Protocol):
    read_again: Callable[[str], Awaitable[object]] | None

    async def restart(self, server: str, user: str) -> None: ...


class Paged(NamedTuple, Generic[T]):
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
class Visit:
    request: Request
    visitor: Visitor
    services: Services
    controls: Controls
    section: str | None = None
    query: Fields = field(default_factory=Fields)
    form: Fields = field(default_factory=Fields)

    @cached_property
    def is_admin(self) -> bool:
        return rights.is_admin(self.services, self.visitor)

    @cached_property
    def caller(self) -> Caller:
        return Caller(self.visitor.principal, _ANSWERS_FORMS)

    def require_admin(self) -> None:
        if not self.is_admin:
            cause = "That is for those under `auth.admins`."
            raise Refusal("not_allowed", cause, TELL_AN_ADMINISTRATOR, status=403)

    def owns(self, person: str) -> bool:
        return self.is_admin or person == self.visitor.person

    def number(self, name: str) -> int | None:
        text = self.query.get(name, "")
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 18 else None

    def matches(self, *texts: object) -> bool:
        """Whether they hold each word of what was typed into the page's search box."""
        if not self._words:
            return True
        whole = " ".join(str(text) for text in texts if text).casefold()
        return all(word in whole for word in self._words)

    def paged(self, items: Sequence[T]) -> Paged[T]:
        number = max(min(self.number("page") or 1, (len(items) - 1) // PAGE_SIZE + 1), 1)
        return Paged(items[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], len(items), number)

    def url(self, /, *path: str, **query: object) -> str:
        parts = "".join(f"/{quote(part, safe='', errors='replace')}" for part in path if part)
        given = {name: value for name, value in query.items() if value not in (None, "")}
        asked = f"?{urlencode(given, errors='replace')}" if given else ""
        return quote(self.services.site.prefix) + ROOT + parts + asked

    def url_with(self, **changes: object) -> str:
        """This page's own, with some of its query changed."""
        path = self.services.site.inner_path(self.request.path).removeprefix(ROOT)
        return self.url(*path.split("/"), **{**self.query, "done": None} | changes)

    async def record(self, action: str, **detail: Any) -> None:
        await self.services.record(action, self.visitor.user, **detail)

    async def go_to(self, /, *path: str, **query: object) -> None:
        """After a change, which the next page must show."""
        await self.services.follower.catch_up()
        await pages.redirect(self.request, self.visitor.address_of(self.url(*path, **query)))

    async def show(
        self, template: str, status: int = 200, clients: Iterable[str | None] = (), **values: Any
    ) -> None:
        """`clients` are the ids of those that the page will name."""
        whose = None if rights.sees_others(self.services, self.visitor) else self.visitor.person
        async with self.services.database.read() as connection:
            waiting = await count_open(connection, whose)
            names = await names_of_clients(connection, set(filter(None, clients)))
        values |= {"visit": self, "url": self.url, "waiting": waiting, "client_names": names}
        await rendering.show(self.request, template, status, values)

    @cached_property
    def _words(self) -> list[str]:
        return self.query.get("q", "").casefold().split()[:10]


def not_found(cause: str) -> Refusal:
    return Refusal("not_found", cause, "", status=404)
