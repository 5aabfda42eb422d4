"""The Approvals list: the calls that wait, recent decisions, allowances and taint."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple, TypeVar

from tidegate.admin.actions.approvals import clear_taint
from tidegate.admin.console.listings import server_views
from tidegate.admin.console.page_context import PageContext
from tidegate.admin.console.permissions import may_see, may_undo, permitted_actions
from tidegate.auth.identity.grants import select_client_names
from tidegate.auth.oauth.forms import CONTACT_ADMIN_ADVICE, OAuthError
from tidegate.config.guard import ApprovalAction
from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.lru import lru_put
from tidegate.core.principal import person_of
from tidegate.security.allowances.store import select_allowances
from tidegate.security.approvals.preview import Preview, outline
from tidegate.security.approvals.store import Approval, select_approvals
from tidegate.security.taint.conversations import count_tainted
from tidegate.security.taint.store import TaintKey, select_taints

MAX_SHOWN = 200

_MAX_OUTLINES = 5_000
_OUTLINE_SECONDS = 2.0

T = TypeVar("T")


class CallRow(NamedTuple):
    approval: Approval
    outline: Preview


class ApprovalList:
    """Keeps the calls' outlines, as an open list asks for them every few seconds and a call can be large."""

    def __init__(self) -> None:
        self._outlines: dict[str, Preview] = {}

    async def show(self, ctx: PageContext) -> None:
        runtime, viewer = ctx.runtime, ctx.session_user
        async with runtime.database.read() as connection:
            calls = await select_approvals(connection, only_open=False)
            allowances, taints = await select_allowances(connection), await select_taints(connection)
            conversations = await count_tainted(connection)
            clients = {call.taint_key.client for call in calls} | {key.client for key in taints}
            clients |= {allowance.terms.client for allowance in allowances if allowance.terms.client}
            names = await select_client_names(connection, clients) if "q" in ctx.query else {}
        is_visible = cache(partial(may_see, runtime, viewer))

        def visible(items: Iterable[T], person: Callable[[T], str]) -> list[T]:
            """Keep the items that this user may see, with their own first."""
            seen = [item for item in items if is_visible(person(item))]
            return sorted(seen, key=lambda item: person_of(person(item)) != viewer.person)

        def matches(person: str, client: str | None, *texts: object) -> bool:
            return ctx.matches_search(person, names.get(client or "", client), *texts)

        async def found(calls: Iterable[Approval]) -> list[CallRow]:
            seen = visible(calls, lambda call: call.taint_key.person)
            rows = await self.rows(ctx, seen if "q" in ctx.query else seen[:MAX_SHOWN])
            return [row for row in rows if matches(*row.approval.taint_key[:2], *row.outline[:3])][:MAX_SHOWN]

        held = await found(call for call in calls if call.is_open)
        decided = await found(call for call in reversed(calls) if not call.is_open)
        allowances = [one for one in allowances if matches(one.person, one.terms.client, one.terms)]
        allowances = visible(allowances, lambda one: one.person)[:MAX_SHOWN]
        tainted = [key for key in taints if (taints[key].sources or key in conversations) and matches(*key)]
        tainted = visible(sorted(tainted), lambda key: key.person)[:MAX_SHOWN]
        keys = [*(row.approval.taint_key for row in (*held, *decided)), *tainted]
        await ctx.render(
            "approvals",
            clients=[*(key.client for key in keys), *(one.terms.client for one in allowances)],
            to_review=[server for server in server_views(ctx) if server.unreviewed] if ctx.is_admin else [],
            held=held,
            decided=decided,
            allowances=allowances,
            taints=[(key, taints[key]) for key in tainted],
            conversations=conversations,
            max_shown=MAX_SHOWN,
            may_undo=partial(may_undo, runtime, viewer),
            may_clear=lambda user: ApprovalAction.CLEAR in permitted_actions(runtime, viewer, user),
        )

    async def rows(self, ctx: PageContext, calls: Iterable[Approval]) -> list[CallRow]:
        """Give each call its outline. Once the time is up, the rest go by their tools until the next update."""
        deadline, rows = clock.monotonic() + _OUTLINE_SECONDS, []
        for call in calls:
            if call.id not in self._outlines and clock.monotonic() < deadline:
                with suppress(UserError):  # It has just expired.
                    request = await ctx.runtime.approvals.load_request(call)
                    lru_put(self._outlines, call.id, await asyncio.to_thread(outline, call, request), _MAX_OUTLINES)
            rows.append(CallRow(call, self._outlines.get(call.id) or Preview("Use a tool", "", call.summary.subject)))
        return rows

    async def clear_taint(self, ctx: PageContext) -> None:
        taint_key = TaintKey(ctx.form["user"], ctx.form["client"])
        if ApprovalAction.CLEAR not in permitted_actions(ctx.runtime, ctx.session_user, taint_key.person):
            cause = "`guard.approvers` does not let you clear this user's taint."
            raise OAuthError("not_allowed", cause, CONTACT_ADMIN_ADVICE, status=403)
        await clear_taint(ctx.admin, taint_key)
        await ctx.redirect("approvals", done="cleared")
