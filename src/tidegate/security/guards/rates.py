"""The guard that applies the rate limits of a call's user, server and tool."""

import math
from collections.abc import Awaitable

from tidegate.config.units import Rate
from tidegate.core.principal import fold_case
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.security.guards.context import GuardContext
from tidegate.store.cluster import CacheUnavailable, RateKey


def check_rates(ctx: GuardContext) -> Awaitable[Verdict] | None:
    """Count the call against each rate limit that applies, or deny it. With none, there is nothing to await."""
    call = ctx.call
    if not (ctx.config.limits.rate or ctx.server.has_rates) or call.method == "completion/complete" or ctx.is_batch:
        return None
    rate_keys = _rate_keys(ctx)
    return _acquire(ctx, rate_keys) if rate_keys else None


async def _acquire(ctx: GuardContext, rate_keys: list[RateKey]) -> Verdict:
    call = ctx.call
    try:
        if call.continuation:
            # A call is counted once for all its rounds, but a round that is sent again is a new call.
            once = Rate(1, math.ceil(ctx.config.limits.input_timeout))
            if await ctx.rate_limiter([(once, ("round", call.id, str(call.continuation.round)))]) is None:
                return None
        if (exceeded := await ctx.rate_limiter(rate_keys)) is None:
            return None
    except CacheUnavailable:
        advice = "The call was not made: its rate limit cannot be checked just now. Retry in 1 s."
        return Deny(Reason.GUARD_FAILED, advice, retry_after=1)
    rate, seconds = exceeded[0], max(math.ceil(exceeded[1]), 1)
    advice = f"The call was not made: the limit of {rate} is used up. Retry in {seconds} s."
    return Deny(Reason.RATE_LIMITED, advice, retry_after=seconds)


def _rate_keys(ctx: GuardContext) -> list[RateKey]:
    server, user = ctx.server, fold_case(ctx.call.caller.principal.user)
    rates: list[tuple[Rate | None, tuple[str, ...]]] = [
        (ctx.config.limits.rate, ("user", user)),
        (server.rate, ("server", server.name, user)),
        (server.total_rate, ("server", server.name)),
    ]
    for name in {ctx.subject.name, ctx.subject.source} if ctx.tool else ():
        if name and (tool := server.tools.get(name)):
            rates.append((tool.rate, ("tool", server.name, name, user)))
            rates.append((tool.total_rate, ("tool", server.name, name)))
    return [(rate, key) for rate, key in rates if rate]
