"""Evaluates the `access` rules: only what a rule allows is allowed, and a `deny` wins."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tidegate.auth.identity.directory import Directory
from tidegate.config.access import AccessPattern, AccessRule
from tidegate.config.conditions import ConditionError
from tidegate.core.call import Subject
from tidegate.core.principal import Principal, fold_case
from tidegate.core.wire.codec import Object
from tidegate.security.guards.patterns import matches_allow, matches_deny, subsumes, uri_variants

_CACHE_SIZE = 100_000
_MAX_CACHED_NAME_LENGTH = 500


class AccessDecision(NamedTuple):
    """Whether something is allowed, and by which rule."""

    is_allowed: bool
    rule: AccessRule | None = None
    """The deciding rule, or None if no rule applied."""
    error: str | None = None
    """Why the rule's condition could not be decided."""


class EffectiveRules(NamedTuple):
    """The rules for one principal and subject, decided as far as they can be without a call's arguments."""

    decision: AccessDecision
    """The decision if none of the `conditional` rules applies."""
    conditional: tuple[AccessRule, ...] = ()

    @property
    def is_visible(self) -> bool:
        return self.decision.is_allowed or any(rule.allows for rule in self.conditional)


ALLOW_ALL = EffectiveRules(AccessDecision(True))


class AccessPolicy:
    """The access rules of one config. With no `access` section, everything is allowed."""

    def __init__(self, rules: Sequence[AccessRule] | None, directory: Directory) -> None:
        self.allows_all = rules is None
        self.with_groups = directory.with_groups
        self._by_server: dict[str, list[tuple[AccessRule, AccessPattern]]] = defaultdict(list)
        for rule in rules or ():
            for pattern in rule.patterns:
                self._by_server[pattern.server].append((rule, pattern))
        # So that a call costs the same however many rules there are.
        self._cached_matching_rules = lru_cache(_CACHE_SIZE)(self._matching_rules)
        self._cached_effective_rules = lru_cache(_CACHE_SIZE)(self._effective_rules)
        self._cached_server_access = lru_cache(_CACHE_SIZE)(self._can_access_server)

    def can_access_server(self, principal: Principal, server: str) -> bool:
        """Whether anything of the server could be allowed."""
        return self.allows_all or self._cached_server_access(self.with_groups(principal), server)

    def effective_rules(self, principal: Principal, subject: Subject) -> EffectiveRules:
        if self.allows_all:
            return ALLOW_ALL
        is_short = len(subject.name) <= _MAX_CACHED_NAME_LENGTH
        lookup = self._cached_effective_rules if is_short else self._effective_rules
        return lookup(self.with_groups(principal), subject)

    def decide(self, principal: Principal, subject: Subject, arguments: Object) -> AccessDecision:
        """Decide on a call with these arguments. A condition that cannot be evaluated denies."""
        decision, conditional = self.effective_rules(principal, subject)
        if not conditional:
            return decision
        return _evaluate(conditional, self.with_groups(principal), subject, arguments, decision)

    def decide_read(self, principal: Principal, resource: Subject) -> AccessDecision:
        """Decide on reading a resource. The conditions must hold for every way in which a server may read the URI."""
        uris = [] if self.allows_all else uri_variants(resource.name)
        decisions = [self.decide(principal, resource, {"uri": uri}) for uri in uris]
        return min(decisions, key=lambda decision: decision.is_allowed, default=ALLOW_ALL.decision)

    def _can_access_server(self, principal: Principal, server: str) -> bool:
        allowed: list[AccessPattern] = []
        denied: list[AccessPattern] = []
        for rule, pattern in self._cached_matching_rules(principal, server):
            if not rule.when or not rule.when.reads_call:
                decision = _evaluate([rule], principal, Subject(server, "tool", ""), {}, AccessDecision(False))
                if decision.rule is None:
                    continue
                if not decision.is_allowed:
                    denied.append(pattern)
            if rule.allows:
                allowed.append(pattern)
        return any(not any(subsumes(wider, pattern) for wider in denied) for pattern in allowed)

    def _matching_rules(self, principal: Principal, server: str) -> list[tuple[AccessRule, AccessPattern]]:
        tags = principal.tags
        return [pair for pair in self._by_server.get(server, ()) if not tags.isdisjoint(pair[0].to)]

    def _effective_rules(self, principal: Principal, subject: Subject) -> EffectiveRules:
        rules = dict.fromkeys(
            rule
            for rule, pattern in self._cached_matching_rules(principal, subject.server)
            if (matches_allow if rule.allows else matches_deny)(pattern, subject)
        )
        conditional = tuple(rule for rule in rules if rule.when and rule.when.reads_arguments)
        static = (rule for rule in rules if not (rule.when and rule.when.reads_arguments))
        decision = _evaluate(static, principal, subject, {}, AccessDecision(False))
        return EffectiveRules(decision, () if decision.rule and not decision.is_allowed else conditional)


def _evaluate(
    rules: Iterable[AccessRule], principal: Principal, subject: Subject, arguments: Object, decision: AccessDecision
) -> AccessDecision:
    user = {"name": fold_case(principal.user), "groups": sorted(map(fold_case, principal.groups))}
    facts = {"user": user, "client": principal.client, "tool": str(subject)}
    for rule in rules:
        try:
            applies = rule.when is None or rule.when.evaluate(facts, arguments)
        except ConditionError as error:
            return AccessDecision(False, rule, str(error))
        if applies and not rule.allows:
            return AccessDecision(False, rule)
        if applies and not decision.is_allowed:
            decision = AccessDecision(True, rule)
    return decision
