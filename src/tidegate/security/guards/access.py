"""Decides whether a caller may use a tool, prompt or resource at all: by access rules, profiles, blocks and pins."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tidegate.config.access import AccessPattern
from tidegate.core import globs
from tidegate.core.call import Caller, Subject
from tidegate.core.principal import Principal, fold_case
from tidegate.core.verdict import Deny, Hold, Reason, Verdict
from tidegate.security.guards.app_rules import AppPolicy
from tidegate.security.guards.context import GuardContext
from tidegate.security.guards.patterns import matches_allow
from tidegate.security.guards.policy import AccessPolicy

BLOCK_KINDS = ("user", "key", "client", "server", "tool")


class BlockList:
    """What administrators have blocked, each as `KIND:NAME`.

    It is updated in place, so every snapshot sees a change.
    """

    def __init__(self) -> None:
        self.targets: frozenset[str] = frozenset()
        self._tool_globs: list[str] = []

    def replace(self, targets: Iterable[str]) -> None:
        self.targets = frozenset(targets)
        self._tool_globs = [target.removeprefix("tool:") for target in self.targets if target.startswith("tool:")]

    def blocks_principal(self, principal: Principal) -> bool:
        return bool(self.targets) and not self.targets.isdisjoint(
            (f"user:{fold_case(principal.user)}", f"client:{principal.client}", f"key:{principal.client}")
        )

    def blocks_server(self, server: str) -> bool:
        return bool(self.targets) and f"server:{server}" in self.targets

    def blocks_subject(self, subject: Subject) -> bool:
        if not self.targets:
            return False
        # A narrow tool runs its source, so it is blocked when that is.
        names = [str(subject), f"{subject.server}__{subject.source or subject.name}"]
        return self.blocks_server(subject.server) or (
            subject.kind == "tool" and any(globs.matches(glob, name) for glob in self._tool_globs for name in names)
        )


def block_target(kind: str, name: str) -> str:
    """Return the `KIND:NAME` under which a block is stored."""
    return f"{kind}:{fold_case(name) if kind == 'user' else name}"


class AccessControl:
    """Combines the access rules, the endpoint's profile, the blocks and apps' own rules, for lists and calls alike."""

    def __init__(
        self, policy: AccessPolicy, profiles: Mapping[str, Sequence[AccessPattern]], blocks: BlockList, apps: AppPolicy
    ) -> None:
        self.apps = apps
        self.policy = policy
        self.blocks = blocks
        self.profiles = profiles
        self._profile_servers = {name: {pattern.server for pattern in profiles[name]} for name in profiles}
        self._profile_covers_cached = lru_cache(100_000)(self._profile_covers)

    def is_unrestricted(self, caller: Caller) -> bool:
        """Whether the caller may use everything, so that no entry needs to be checked."""
        is_open = self.policy.allows_all and caller.profile is None and not self.blocks.targets
        return is_open and not self.apps.binds(caller)

    def cache_key_for(self, caller: Caller) -> object:
        """Return a key that changes whenever what the caller may see does, within one config."""
        folders = caller.session.folders if caller.session and self.apps.binds(caller) else ()
        return self.policy.with_groups(caller.principal), self.blocks.targets, folders

    def can_access_server(self, caller: Caller, server: str) -> bool:
        """Whether the caller may know that the server exists."""
        return (
            not self.blocks.blocks_principal(caller.principal)
            and not self.blocks.blocks_server(server)
            and server not in self.apps.hidden_from(caller)
            and (caller.profile is None or server in self._profile_servers.get(caller.profile, ()))
            and self.policy.can_access_server(caller.principal, server)
        )

    def can_see(self, caller: Caller, subject: Subject) -> bool:
        """Whether the subject exists for the caller. A condition on arguments may still refuse a call."""
        if self.blocks.blocks_principal(caller.principal) or self.blocks.blocks_subject(subject):
            return False
        if self.apps.hides(caller, subject):
            return False
        if caller.profile is not None:
            # A caller makes up URIs, so those are not worth remembering.
            is_covered = self._profile_covers if subject.kind == "resource" else self._profile_covers_cached
            if not is_covered(caller.profile, subject):
                return False
        return self.policy.effective_rules(caller.principal, subject).is_visible

    def can_read(self, caller: Caller, server: str, uri: str) -> bool:
        """Whether the caller may read a URI that came in a result or an update, which may have rules of its own."""
        resource = Subject(server, "resource", uri)
        return self.can_see(caller, resource) and self.policy.decide_read(caller.principal, resource)[0]

    def _profile_covers(self, profile: str, subject: Subject) -> bool:
        patterns = self.profiles.get(profile, ())
        return any(pattern.server == subject.server and matches_allow(pattern, subject) for pattern in patterns)


def check_pin(ctx: GuardContext) -> Verdict:
    """Hold a call of a tool or prompt whose definition has changed, until a person accepts the change."""
    if not (ctx.entry and ctx.entry.pin.has_changed):
        return None
    advice = f"The call was not made: the server has changed this {ctx.subject.kind} since it was pinned."
    return Hold(Reason.DEFINITION_CHANGED, advice)


def check_conditions(ctx: GuardContext) -> Verdict:
    """Deny a call whose arguments fail the `when` conditions of the access rules."""
    # A completion, like a list, has no arguments yet to check.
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
