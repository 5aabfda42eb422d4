"""The guards that a call must pass, in their order."""

import logging
from collections.abc import Awaitable, Callable

from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.arguments import check_arguments
from tidegate.guards.case import GuardContext
from tidegate.guards.conditions import check_conditions
from tidegate.guards.flow.check import check_flow
from tidegate.guards.headers import check_headers
from tidegate.guards.markers import check_markers
from tidegate.guards.own_files import check_own_files
from tidegate.guards.pins import check_pin
from tidegate.guards.rates import check_rates
from tidegate.wire.jsonrpc import RpcError

log = logging.getLogger(__name__)

CallGuard = Callable[[GuardContext], Verdict | Awaitable[Verdict]]

# A person's approval answers the last alone, so all the others still hold when it is spent.
ON_CALL: tuple[CallGuard, ...] = (
    check_headers,
    check_pin,
    check_arguments,
    check_markers,
    check_own_files,
    check_conditions,
    check_rates,
    check_flow,
)


async def run_call_guards(ctx: GuardContext) -> Verdict:
    try:
        for guard in ON_CALL:
            outcome = guard(ctx)
            if outcome and (verdict := outcome if isinstance(outcome, Deny) else await outcome):
                return verdict
    except RpcError:
        raise
    except Exception:
        log.exception("A guard crashed.")
        return Deny(Reason.GUARD_FAILED, "The gateway could not check this call. Tell the user.")
    return None
