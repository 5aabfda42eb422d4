"""What is served under `/console`, and to whom."""

from collections.abc import Awaitable, Callable
from functools import partial

from tidegate.config.model import Rate
from tidegate.console import activity, approvals, blocking, people, playground, rendering, servers
from tidegate.console.overview import Overview
from tidegate.console.visit import ROOT, Controls, Visit, not_found
from tidegate.core.errors import UserError
from tidegate.endpoint.http.request import HttpError, Request
from tidegate.endpoint.http.services import Services
from tidegate.guards.budgets import Budgets
from tidegate.oauth.forms import Fields, Refusal, fields_of
from tidegate.oauth.routes import OAuth, as_refusal, spend
from tidegate.store.faults import DatabaseError

RATE = Rate(1200, 60)
"""For each person."""
MAX_FORM, MAX_FIELDS = 3_000_000, 500

Page = Callable[[Visit, str], Awaitable[None]]
"""Takes the rest of the path."""


class Console:
    def __init__(self, services: Services, oauth: OAuth, controls: Controls) -> None:
        self._services = services
        self._oauth = oauth
        self._controls = controls
        self._budgets = Budgets()
        self._pages: dict[tuple[str, str], Page] = {
            ("GET", ""): Overview().show,
            ("GET", "servers"): servers.show,
            ("POST", "servers"): servers.act,
            ("GET", "playground"): playground.show,
            ("POST", "playground"): playground.call,
            ("GET", "approvals"): approvals.show,
            ("POST", "approvals"): approvals.act,
            ("GET", "activity"): activity.show,
            ("GET", "people"): people.show,
            ("POST", "people"): people.act,
            ("POST", "blocks"): blocking.act,
        }

    async def handle(self, request: Request, path: str) -> None:
        if path.startswith(rendering.ASSETS_PATH):
            return await rendering.send_asset(request, path)
        return await self._oauth.show(request, ROOT, partial(self._admit, path=path), counts=False)

    async def _admit(self, request: Request, path: str) -> None:
        browser, form = self._oauth.browser, Fields()
        if request.method == "POST" and await browser.has_session(request):
            visitor, form = await browser.posted(request, MAX_FORM, MAX_FIELDS)
        elif found := await browser.visitor(request):
            visitor = found
        else:
            return await self._meet_stranger(request, path)
        browser.refuse_if_blocked(visitor)
        spend(self._budgets, RATE, ("console", visitor.person), request, "you")
        visit = Visit(request, visitor, self._services, self._controls, form=form)
        try:
            return await self._route(visit, path)
        except DatabaseError:
            raise
        except UserError as error:
            advice = "Go back, and load the page again."
            refusal = Refusal("invalid_request", str(error), advice)
        except (Refusal, HttpError) as error:
            refusal = as_refusal(error)
        if refusal.status == 403:
            refusal.user = visitor.user
            self._oauth.recorded(request, ROOT, refusal)
        return await visit.show("problem", refusal.status, refusal=refusal)

    async def _route(self, visit: Visit, path: str) -> None:
        request = visit.request
        section, _, rest = path.removeprefix(ROOT).removeprefix("/").partition("/")
        page = self._pages.get((request.method, section))
        if page is None or (rest and not section):
            raise not_found("There is no such page.")
        visit.section, visit.query = section, fields_of(request.query)
        await page(visit, rest)

    async def _meet_stranger(self, request: Request, path: str) -> None:
        self._oauth.count(request, "page")
        if request.headers.get("authorization", "").lower().startswith("bearer"):
            advice = "Run `tidegate console`, or open this page in a browser and sign in."
            raise Refusal(
                "wrong_credential", "No key or token opens the console.", advice, status=403
            )
        if request.method != "GET":
            advice = "Load the page again, and sign in."
            raise Refusal("forged_form", "You are not signed in.", advice, status=403)
        if rendering.is_refresh(request):  # Nobody is there to follow it to a sign-in.
            return await request.respond(205)
        await self._oauth.sign_in.require(request, path)
        return None
