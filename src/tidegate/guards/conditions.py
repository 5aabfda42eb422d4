"""Arguments must satisfy the conditions of the access rules."""

from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.case import Case


def check_conditions(case: Case) -> Verdict:
    # As in a list, there are no arguments yet to judge.
    if case.policy.is_open or case.call.method == "completion/complete":
        return None
    who, subject = case.call.caller.principal, case.subject
    if subject.kind == "resource":
        decision = case.policy.decide_read(who, subject)
    else:
        decision = case.policy.decide(who, subject, case.call.params.get("arguments") or {})
    if decision.is_allowed:
        return None
    line = decision.rule.line if decision.rule else None
    why = (
        f"could not be checked, as {decision.problem}"
        if decision.problem
        else "does not allow these arguments"
    )
    advice = f"The call was not made: an access rule {why}. Change the arguments, or tell the user."
    return Deny(Reason.ACCESS_DENIED, advice, rule_line=line)
