"""The Overview page: what needs attention, the servers' health, and charts of the calls."""

from functools import lru_cache

from tidegate.admin.console import charts
from tidegate.admin.console.listings import server_views
from tidegate.admin.console.page_context import PageContext
from tidegate.security.audit import query
from tidegate.security.audit.outcomes import OutcomeKind
from tidegate.security.audit.stats import CallStats, StatsBucket, StatsWindow

SPANS = {
    "hour": StatsWindow(60, 60, len("2026-01-01T00:00")),
    "day": StatsWindow(48, 1800, len("2026-01-01T00:0")),
    "week": StatsWindow(56, 3 * 3600, len("2026-01-01T00")),
}
MAX_SERVERS_SHOWN = 12

_CHARTED_OUTCOMES = (OutcomeKind.OK, OutcomeKind.HELD, OutcomeKind.REFUSED, OutcomeKind.FAILED, OutcomeKind.CANCELLED)


class OverviewPage:
    """Renders the page, and keeps its statistics between requests so that each refresh reads only new records."""

    def __init__(self) -> None:
        self._stats_for = lru_cache(maxsize=100)(_new_stats)

    async def show(self, ctx: PageContext, subpath: str) -> None:
        span = ctx.query["span"] if ctx.query.get("span") in SPANS else "hour"
        stats = self._stats_for(span, None if ctx.is_admin else ctx.session_user.user)
        buckets = await stats.buckets(ctx.runtime.database)
        counts = {kind: [bucket.outcome_counts[kind] for bucket in buckets] for kind in _CHARTED_OUTCOMES}
        percentiles = {"p95": 0.95, "p50": 0.5}
        servers = sorted(server_views(ctx), key=lambda one: one.state != "failed")
        await ctx.render(
            "overview",
            span=span,
            spans=SPANS,
            is_counting=stats.is_behind,
            total=StatsBucket.merge(buckets),
            calls=charts.stacked_bar_chart({str(kind): values for kind, values in counts.items()}),
            errors=charts.stacked_bar_chart({"failed": counts[OutcomeKind.FAILED]}),
            latency=charts.line_chart(
                {name: [bucket.percentile(one) for bucket in buckets] for name, one in percentiles.items()}
            ),
            servers=servers,
            servers_shown=MAX_SERVERS_SHOWN,
            mode=ctx.runtime.config.guard.mode,
            audit_error=ctx.is_admin and ctx.runtime.audit.error,
        )


def _new_stats(span: str, user: str | None) -> CallStats:
    return CallStats(SPANS[span], [] if user is None else [query.visible_to(user)])
