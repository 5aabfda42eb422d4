"""The state that the flow guard reads, all of it in memory."""

import logging
from functools import lru_cache
from typing import NamedTuple

from tidegate.auth.identity.directory import Directory
from tidegate.config.guard import GuardConfig
from tidegate.core.call import Caller
from tidegate.core.conversation import Conversation
from tidegate.core.labels import DEFAULT_READS, DataLabel
from tidegate.core.principal import Principal
from tidegate.core.text import escape_invisible
from tidegate.security.allowances.store import AllowanceStore
from tidegate.security.taint.tracker import TaintTracker

log = logging.getLogger(__name__)


class FlowState(NamedTuple):
    """The guard's config, with the taints, allowances and groups as they are now."""

    guard: GuardConfig
    taints: TaintTracker
    allowances: AllowanceStore
    directory: Directory

    def is_always_tainted(self, principal: Principal) -> bool:
        """Whether the config says that the principal counts as tainted, whatever it has read."""
        marked = self.guard.always_tainted
        return bool(marked and marked & self.directory.with_groups(principal).tags)

    def is_host(self, caller: Caller) -> bool:
        """Whether the config lets the caller name conversations. One that starts tainted never may."""
        if caller.is_app or not self.guard.hosts or self.is_always_tainted(caller.principal):
            return False
        return not self.guard.hosts.isdisjoint(self.directory.with_groups(caller.principal).tags)

    def report_not_a_host(self, caller: Caller) -> None:
        """Log why the conversation that a caller names is ignored. Its author would otherwise see only more holds."""
        principal = caller.principal
        if caller.is_app:
            why = "it counts as an AI app, by its credential or by the name in its `clientInfo`"
        elif self.is_always_tainted(principal):
            why = "it is in `guard.always_tainted`"
        else:
            why = f"`guard.hosts` does not list `client:{principal.client}` or its user"
        _warn_once(f"The conversations that {principal.user} names through {principal.client} are ignored: {why}.")

    def labels_read_by(self, caller: Caller, conversation: Conversation | None) -> frozenset[DataLabel]:
        """Return what the caller has read through the gateway, and what it is assumed to have read elsewhere."""
        labels = self.taints.get(caller.principal, conversation).labels
        if self.is_always_tainted(caller.principal):
            return labels | DEFAULT_READS
        return labels | {DataLabel.UNTRUSTED} if caller.is_app else labels

    def could_leak_to(self, server: str, caller: Caller, conversation: Conversation | None) -> bool:
        """Whether an outsider could have told the caller to give this server private data that it read from others."""
        has_private = bool(self.taints.get(caller.principal, conversation).private_servers - {server})
        has_both = has_private and DataLabel.UNTRUSTED in self.labels_read_by(caller, conversation)
        return has_both or self.is_always_tainted(caller.principal)


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", escape_invisible(message))
