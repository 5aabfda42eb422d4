"""The guard's state, which outlives a reload, and what works on it."""

from collections.abc import Callable

from tidegate.security.approvals.allowances import AllowanceStore
from tidegate.security.approvals.gate import ApprovalGate
from tidegate.security.approvals.store import ApprovalStore
from tidegate.security.taint.store import TaintStore
from tidegate.security.taint.tracker import TaintTracker
from tidegate.store.database import Database
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.store.secret import Secret
from tidegate.store.sync import CacheSync


class Warden:
    def __init__(
        self, database: Database, secret: Secret, cache_sync: CacheSync, base_url: Callable[[], str | None]
    ) -> None:
        self.taints = TaintStore(database)
        self.allowances = AllowanceStore()
        self.approvals = ApprovalStore(database, secret)
        self.taint_tracker = TaintTracker(self.taints, cache_sync)
        self.approval_gate = ApprovalGate(self.approvals, OneTimeTokens(database, secret), base_url)
        cache_sync.loaders += [self.taints.load_changes, self.allowances.load_changes, self.approvals.load_changes]
