"""Arguments must satisfy the conditions of the access rules."""

from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.security.guards.context import GuardContext


def check_conditions(ctx: GuardContext) -> Verdict:
    # As in a list, there are no arguments yet to judge.
    if ctx.policy.allows_all or ctx.call.method == "completion/complete":
        return None
    principal, subject = ctx.call.caller.principal, ctx.subject
    if subject.kind == "resource":
        decision = ctx.policy.decide_read(principal, subject)
    else:
        decision = ctx.policy.decide(principal, subject, ctx.call.params.get("arguments") or {})
    if decision.is_allowed:
        return None
    line = decision.rule.line if decision.rule else None
    why = f"could not be checked, as {decision.error}" if decision.error else "does not allow these arguments"
    advice = f"The call was not made: an access rule {why}. Change the arguments, or tell the user."
    return Deny(Reason.ACCESS_DENIED, advice, rule_line=line)
