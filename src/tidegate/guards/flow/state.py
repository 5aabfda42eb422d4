"""What the flow rules go by, all of it in memory."""

from typing import NamedTuple

from tidegate.approvals.allowances import Allowances
from tidegate.approvals.taints import Taints
from tidegate.config.model import Guard
from tidegate.core.call import Caller
from tidegate.core.labels import UNKNOWN_TEXT, Holds
from tidegate.core.principal import Principal
from tidegate.identity.directory import Directory


class Flow(NamedTuple):
    guard: Guard
    taints: Taints
    allowances: Allowances
    directory: Directory

    def is_always_tainted(self, principal: Principal) -> bool:
        marked = self.guard.always_tainted
        return bool(marked and marked & self.directory.with_groups(principal).tags)

    def read_by(self, caller: Caller) -> frozenset[Holds]:
        """What the caller has read through the gateway, and is taken to have read by itself."""
        holds = self.taints.of(caller.principal).holds
        if self.is_always_tainted(caller.principal):
            return holds | UNKNOWN_TEXT
        return holds | {Holds.UNTRUSTED} if caller.is_app else holds

    def could_leak_to(self, server: str, caller: Caller) -> bool:
        """Whether an outsider could have told it to pass on what it read from other servers."""
        has_private = bool(self.taints.of(caller.principal).private_from - {server})
        has_both = has_private and Holds.UNTRUSTED in self.read_by(caller)
        return has_both or self.is_always_tainted(caller.principal)
