"""Arguments must satisfy the conditions of the access rules."""

from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.case import Case


def check_conditions(case: Case) -> Verdict:
    # As in a list, there are no arguments yet to judge.
    if case.policy.is_open or case.call.method == "completion/complete":
        return None
    subject = case.subject
    arguments = (
        {"uri": subject.name} if subject.kind == "resource" else case.call.params.get("arguments")
    )
    decision = case.policy.decide(case.call.caller.principal, subject, arguments or {})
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
