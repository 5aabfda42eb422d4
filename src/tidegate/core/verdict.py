"""What the gateway says when it stops a call."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tidegate.wire.codec import Object
from tidegate.wire.revisions import GATEWAY_META

VERDICT_KEY = GATEWAY_META + "verdict"


class Reason(StrEnum):
    INVALID_ARGUMENTS = "invalid_arguments"
    TOO_MANY_CALLS = "too_many_calls"
    ACCESS_DENIED = "access_denied"
    RATE_LIMITED = "rate_limited"
    BLOCKED = "blocked"
    AUDIT_FAILED = "audit_failed"
    GUARD_FAILED = "guard_failed"
    SIGN_IN_REQUIRED = "sign_in_required"
    SERVER_UNAVAILABLE = "server_unavailable"
    SERVER_TIMEOUT = "server_timeout"
    SERVER_FAILED = "server_failed"


class Link(NamedTuple):
    """A page at which a person can clear the way for a call."""

    url: str
    message: str
    awaited: str
    """What the gateway waits for meanwhile, as `KIND WHICH`."""


@dataclass(frozen=True, slots=True)
class Deny:
    reason: Reason
    advice: str
    """For the model: what happened, and what to do next."""
    may_have_run: bool = False
    retry_after: int | None = None
    """In seconds."""
    rule_line: int | None = None
    """Where the config has the rule that decided. Only the audit is told."""
    link: Link | None = None

    def meta(self, call_id: str) -> Object:
        verdict: Object = {"decision": "deny", "reason": self.reason.value, "callId": call_id}
        if self.retry_after:
            verdict["retryAfter"] = self.retry_after
        if self.may_have_run:
            verdict["mayHaveRun"] = True
        if self.link:
            verdict["url"] = self.link.url
        return {VERDICT_KEY: verdict}


class Stopped(Exception):
    def __init__(self, verdict: Deny) -> None:
        self.verdict = verdict


Verdict = Deny | None
"""None lets the call go on."""
