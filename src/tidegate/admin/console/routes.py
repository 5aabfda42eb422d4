"""The console's route table, and the gate that lets only signed-in browsers through."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from tidegate.admin.console import activity, blocks, people, playground, render, servers
from tidegate.admin.console.approvals import ApprovalPages
from tidegate.admin.console.overview import OverviewPage
from tidegate.admin.console.page_context import ROOT, PageContext, not_found
from tidegate.auth.oauth.forms import FormFields, OAuthError, parse_fields
from tidegate.auth.oauth.routes import OAuthRoutes, enforce_rate_limit, to_oauth_error
from tidegate.config.units import Rate
from tidegate.core.errors import UserError
from tidegate.core.net.request import HttpError, HttpRequest
from tidegate.core.principal import OWNER, person_of
from tidegate.endpoint.http.routing import ANY, Route, RouteTable, anyone
from tidegate.runtime.runtime import Runtime
from tidegate.security.approvals.store import PAGE_PATH, find_approval
from tidegate.store.cluster.rate_limiter import LocalRateLimiter
from tidegate.store.errors import DatabaseError

RATE_LIMIT = Rate(1200, 60)
"""How many requests one person may make."""
MAX_FORM_BYTES, MAX_FIELDS = 3_000_000, 500

PageHandler = Callable[[PageContext, str], Awaitable[None]]
"""Also takes the part of the path below the section, such as a server's name."""


class Console:
    """Serves `/console`. It uses the OAuth server's browser sessions and sign-in."""

    def __init__(self, runtime: Runtime, oauth: OAuthRoutes, reload: Callable[[str], Awaitable[object]] | None) -> None:
        self._runtime = runtime
        self._oauth = oauth
        self._reload = reload
        self._rate_limiter = LocalRateLimiter()
        signed_in, approvals = self._browser_session, ApprovalPages()
        self.routes = RouteTable(
            Route(ANY, f"{render.ASSETS_PATH}*", anyone, lambda request: render.send_asset(request, request.path)),
            Route("GET", "/console", signed_in, OverviewPage().show),
            Route("GET", "/console/servers[/*]", signed_in, servers.show),
            Route("POST", "/console/servers[/*]", signed_in, servers.handle_post),
            Route("GET", "/console/playground[/*]", signed_in, playground.show),
            Route("POST", "/console/playground[/*]", signed_in, playground.handle_post),
            Route("GET", "/console/approvals[/*]", signed_in, approvals.show),
            Route("POST", "/console/approvals[/*]", signed_in, approvals.handle_post),
            Route("GET", "/console/activity[/*]", signed_in, activity.show),
            Route("GET", "/console/people[/*]", signed_in, people.show),
            Route("POST", "/console/people[/*]", signed_in, people.handle_post),
            Route("POST", "/console/blocks[/*]", signed_in, blocks.handle_post),
            Route(ANY, ANY, signed_in, None),
        )

    async def _browser_session(self, request: HttpRequest, handler: PageHandler | None) -> None:
        """The gate that needs a browser session, and for a POST its CSRF token. With no handler, it answers 404."""
        async with self._oauth.error_page(request, ROOT):
            await self._authenticate_and_serve(request, handler)

    async def _authenticate_and_serve(self, request: HttpRequest, handler: PageHandler | None) -> None:
        browser_sessions, form = self._oauth.browser_sessions, FormFields()
        if request.method == "POST" and await browser_sessions.has_session(request):
            session_user, form = await browser_sessions.read_verified_form(request, MAX_FORM_BYTES, MAX_FIELDS)
        elif found := await browser_sessions.current_user(request):
            session_user = found
        else:
            return await self._handle_unauthenticated(request)
        browser_sessions.check_not_blocked(session_user)
        enforce_rate_limit(self._rate_limiter, RATE_LIMIT, ("console", session_user.person), request, "you")
        ctx = PageContext(request, session_user, self._runtime, self._reload, form=form)
        try:
            if handler is None:
                raise not_found("There is no such page.")
            ctx.query = parse_fields(request.query)
            ctx.section, _, subpath = request.path.removeprefix(ROOT).removeprefix("/").partition("/")
            return await handler(ctx, subpath)
        except DatabaseError:
            raise
        except UserError as error:
            oauth_error = OAuthError("invalid_request", str(error), "Go back, and load the page again.")
        except (OAuthError, HttpError) as error:
            oauth_error = to_oauth_error(error)
        if oauth_error.status == 403:
            oauth_error.user = session_user.user
            self._oauth.record_error(request, ROOT, oauth_error)
        return await ctx.render("problem", oauth_error.status, refusal=oauth_error)

    async def _handle_unauthenticated(self, request: HttpRequest) -> None:
        self._oauth.check_rate_limit(request, "page")
        if request.headers.get("authorization", "").lower().startswith("bearer"):
            advice = "Run `tidegate console`, or open this page in a browser and sign in."
            raise OAuthError("wrong_credential", "No key or token opens the console.", advice, status=403)
        if request.method != "GET":
            error = OAuthError("forged_form", "You are not signed in, so nothing was changed.", "", status=403)
            error.onward_path = quote(request.path) if request.path.startswith(PAGE_PATH) else ROOT
            raise error
        if render.is_refresh(request):  # A background refresh must not be sent to sign in.
            return await request.respond(205)
        async with self._runtime.database.read() as connection:
            approval = await find_approval(connection, request.path.removeprefix(f"{PAGE_PATH}/"))
        # Anyone may have the link, so the page does not say whose call it is.
        is_colleagues = approval and person_of(approval.taint_key.person) != OWNER
        await self._oauth.sign_in.require_user(request, request.path, None if is_colleagues else OWNER)
        return None
