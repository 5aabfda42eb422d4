"""The Activity pages: the live audit feed, and every record of one call."""

from functools import partial

from tidegate.admin.console import flow_diagram, render
from tidegate.admin.console.listings import server_views
from tidegate.admin.console.page_context import PageContext, not_found
from tidegate.config import units
from tidegate.core.clock import time_of_id
from tidegate.core.errors import UserError
from tidegate.core.principal import fold_case
from tidegate.core.text import printable
from tidegate.core.wire.codec import Object
from tidegate.security.approvals.store import find_approval
from tidegate.security.audit import query
from tidegate.security.audit.outcomes import OutcomeKind
from tidegate.security.audit.query import AuditEvent, AuditFilter
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS

RECORDS_PER_PAGE = 100
KINDS = (*OutcomeKind, "admin")

_MAX_FILTER_CHARS = 300


async def show(ctx: PageContext, call_id: str) -> None:
    if call_id:
        return await _show_call(ctx, call_id)
    if time_of_id(search_text := ctx.query.get("q", "").strip()):
        return await ctx.redirect("activity", search_text)
    before, after = ctx.query_int("before"), ctx.query_int("after") or 0
    async with ctx.runtime.database.read() as connection:
        if before is None and "until" in ctx.query:
            before = await query.seq_at(connection, _parse_time(ctx.query["until"]))
        found = await query.search(connection, _filters(ctx), RECORDS_PER_PAGE, before, after)
    if render.is_refresh(ctx.request) and found.newest == after:
        return await ctx.request.respond(204)
    return await ctx.render(
        "activity",
        clients=[event.entry.client for event in found.events],
        found=found,
        events=_latest_of_each_call(found.events),
        is_live=before is None,
        is_filtered=not ctx.query.keys().isdisjoint(("q", "user", "server", "kind", "until")),
        kinds=KINDS,
        servers=[] if after else [view.name for view in server_views(ctx)],
    )


def _filters(ctx: PageContext) -> list[AuditFilter]:
    given = {name: printable(text.strip())[:_MAX_FILTER_CHARS] for name, text in ctx.query.items()}
    where = [] if ctx.is_admin else [query.visible_to(ctx.session_user.user)]
    builders = {"q": query.by_name, "user": query.by_user, "server": query.by_server}
    where += [make(given[name]) for name, make in builders.items() if given.get(name)]
    if (kind := given.get("kind", "")) == "admin":
        where.append(query.admin_only())
    elif kind in KINDS:
        where.append(query.by_outcome_kind(OutcomeKind(kind)))
    return where


def _parse_time(text: str) -> float:
    try:
        return units.parse_timestamp(text)
    except ValueError:
        raise UserError("Give a time like 2026-12-01T09:30.") from None


def _latest_of_each_call(events: list[AuditEvent]) -> list[AuditEvent]:
    latest: dict[object, AuditEvent] = {}
    for event in events:
        latest.setdefault(event.entry.call_id or event.seq, event)
    return list(latest.values())


async def _show_call(ctx: PageContext, call_id: str) -> None:
    runtime = ctx.runtime
    async with runtime.database.read() as connection:
        call_events = await query.events_for_call(connection, call_id)
        if not call_events or not _may_read(ctx, call_events[0]):
            raise not_found("The audit has no such call. It may have been pruned.")
        approval_id = next((event.detail["approval"] for event in call_events if "approval" in event.detail), "")
        approval, related = None, []
        if approval_id:
            approval = await find_approval(connection, approval_id)
            # An approval may take its whole time to be given, and as long again to be spent.
            around = time_of_id(call_id) or 0, 2 * runtime.config.guard.approval_timeout
            related = await query.events_for_approval(connection, approval_id, *around)
    steps = sorted({event.seq: event for event in (*related, *call_events)}.values())
    held = next((event for event in steps if "after" in event.detail), None)
    await ctx.render(
        "call",
        clients=[call_events[0].entry.client],
        visible_detail=partial(_visible_detail, ctx),
        first=call_events[0].entry,
        last=call_events[-1],
        steps=steps,
        approval=approval,
        why={str(reason): text for reason, text in HOLD_EXPLANATIONS.items()},
        flow=held and flow_diagram.diagram_for_event(held),
        is_running=any(running.call.id == call_id for running in runtime.pipeline.in_flight),
    )


def _may_read(ctx: PageContext, event: AuditEvent) -> bool:
    is_own = fold_case(event.entry.user or "") == ctx.session_user.person
    return ctx.is_admin or (is_own and event.entry.outcome not in query.ADMIN_ONLY_OUTCOMES)


def _visible_detail(ctx: PageContext, step: AuditEvent) -> Object:
    """Return a record's detail without what the page shows elsewhere. Only administrators see config lines."""
    omitted = ("ms", "after", "approval", *(() if ctx.is_admin else ("rule_line",)))
    return {key: value for key, value in step.detail.items() if key not in omitted}
