"""No caller may have more than so many calls running."""

from tidegate.core.principal import Principal
from tidegate.core.verdict import Deny, Reason, Verdict

MAX_IN_FLIGHT = 1024


class InFlight:
    def __init__(self) -> None:
        self._counts: dict[Principal, int] = {}

    def enter(self, principal: Principal) -> Verdict:
        count = self._counts.get(principal, 0)
        if count >= MAX_IN_FLIGHT:
            advice = f"{count} of your calls are still running. Wait for some, then call again."
            return Deny(Reason.TOO_MANY_CALLS, advice)
        self._counts[principal] = count + 1
        return None

    def leave(self, principal: Principal) -> None:
        if count := self._counts.pop(principal) - 1:
            self._counts[principal] = count
