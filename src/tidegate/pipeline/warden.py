"""The guard's state, which outlives a reload, and what works on it."""

from collections.abc import Callable

from tidegate.approvals.allowances import Allowances
from tidegate.approvals.held import Approvals
from tidegate.approvals.taints import Taints
from tidegate.outbound.taint import Exposer
from tidegate.pipeline.holding import Holding
from tidegate.store.database import Database
from tidegate.store.following import Follower
from tidegate.store.secret import Secret
from tidegate.store.tickets import Tickets


class Warden:
    def __init__(
        self,
        database: Database,
        secret: Secret,
        follower: Follower,
        base_url: Callable[[], str | None],
    ) -> None:
        self.taints = Taints(database)
        self.allowances = Allowances()
        self.approvals = Approvals(database, secret)
        self.exposer = Exposer(self.taints, follower)
        self.holding = Holding(self.approvals, Tickets(database, secret), base_url)
        follower.readers += [self.taints.read, self.allowances.read, self.approvals.read]
