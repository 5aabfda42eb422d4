"""The one decision on who may use what: the rules, the endpoint's profile, and the blocks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tidegate.config.access import AccessPattern
from tidegate.core.call import Caller, Subject
from tidegate.security.guards.blocks import BlockList
from tidegate.security.guards.patterns import matches_allow
from tidegate.security.guards.policy import AccessPolicy


class AccessControl:
    def __init__(
        self, policy: AccessPolicy, profiles: Mapping[str, Sequence[AccessPattern]], blocks: BlockList
    ) -> None:
        self.policy = policy
        self.blocks = blocks
        self._profiles = profiles
        self._profile_servers = {name: {one.server for one in profiles[name]} for name in profiles}
        self._profile_covers_cached = lru_cache(100_000)(self._profile_covers)

    def is_unrestricted(self, caller: Caller) -> bool:
        return self.policy.allows_all and caller.profile is None and not self.blocks.targets

    def cache_key_for(self, caller: Caller) -> object:
        """While this stays equal, so does what the caller sees."""
        return self.policy.with_groups(caller.principal), self.blocks.targets

    def can_access_server(self, caller: Caller, server: str) -> bool:
        """Whether the caller may know that the server exists."""
        return (
            not self.blocks.blocks_principal(caller.principal)
            and not self.blocks.blocks_server(server)
            and (caller.profile is None or server in self._profile_servers.get(caller.profile, ()))
            and self.policy.can_access_server(caller.principal, server)
        )

    def can_see(self, caller: Caller, subject: Subject) -> bool:
        """Whether it exists for the caller. A condition on arguments may still refuse a call."""
        if self.blocks.blocks_principal(caller.principal) or self.blocks.blocks_subject(subject):
            return False
        if caller.profile is not None:
            # A caller makes up URIs, so those are not worth remembering.
            is_covered = self._profile_covers if subject.kind == "resource" else self._profile_covers_cached
            if not is_covered(caller.profile, subject):
                return False
        return self.policy.effective_rules(caller.principal, subject).is_visible

    def can_read(self, caller: Caller, server: str, uri: str) -> bool:
        """For a part of what was asked for, which may have rules of its own."""
        resource = Subject(server, "resource", uri)
        return self.can_see(caller, resource) and self.policy.decide_read(caller.principal, resource)[0]

    def _profile_covers(self, profile: str, subject: Subject) -> bool:
        patterns = self._profiles.get(profile, ())
        return any(one.server == subject.server and matches_allow(one, subject) for one in patterns)
