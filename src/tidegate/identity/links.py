"""One-time links that sign a browser in. Only whoever can write the data folder makes them."""

from collections.abc import Iterable

from tidegate.config.auth.model import BY_LINK
from tidegate.core.principal import person_of
from tidegate.store.tickets import Tickets

WELCOME, WELCOME_PATH = "welcome", "/oauth/welcome"
LINK_SECONDS = 600


async def sign_in_link(
    tickets: Tickets, base_url: str, user: str, groups: Iterable[str], then: str | None
) -> str:
    """`then` is the path of the page to go on to."""
    content = {"user": user, "groups": sorted(groups), "then": then, "by": BY_LINK}
    ticket = await tickets.issue(WELCOME, content, LINK_SECONDS, person_of(user))
    return f"{base_url}{WELCOME_PATH}?ticket={ticket}"
