"""What the gateway says when it stops a call."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tidegate.core.wire.codec import Object
from tidegate.core.wire.revisions import GATEWAY_META

VERDICT_KEY = GATEWAY_META + "verdict"
WARNING_KEY = GATEWAY_META + "warning"
UNKNOWN_KEY = GATEWAY_META + "unknown"
"""In an error's data: `tool` or `prompt`, whether there is none of that name or it is withheld."""
MAY_HAVE_RUN = "The call may have run: check what it did before you repeat it."


class Reason(StrEnum):
    INVALID_ARGUMENTS = "invalid_arguments"
    MARKER_IN_ARGUMENTS = "marker_in_arguments"
    GATEWAY_FILE = "gateway_file"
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
    DEFINITION_CHANGED = "definition_changed"
    APPROVAL_REQUIRED = "approval_required"
    CREDENTIAL_IN_ARGUMENTS = "credential_in_arguments"
    SECRET_READ = "secret_read"
    TAINTED_CHANGE = "tainted_change"
    TAINTED_ADD = "tainted_add"
    PRIVATE_TO_SINK = "private_to_sink"
    NO_DESTINATION = "no_destination"
    UNCLEAR_DESTINATION = "unclear_destination"
    UNTRUSTED_DESTINATION = "untrusted_destination"
    UNTRUSTED_LINK = "untrusted_link"
    APPROVAL_DENIED = "approval_denied"
    TOO_MANY_APPROVALS = "too_many_approvals"
    TOO_LARGE_TO_HOLD = "too_large_to_hold"


class ActionLink(NamedTuple):
    """A page at which a person can clear the way for a call."""

    url: str
    message: str
    wait_key: str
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
    link: ActionLink | None = None

    def meta(self, call_id: str) -> Object:
        verdict: Object = {"decision": "deny", "reason": self.reason.value, "callId": call_id}
        if self.retry_after:
            verdict["retryAfter"] = self.retry_after
        if self.may_have_run:
            verdict["mayHaveRun"] = True
        if self.link:
            verdict["url"] = self.link.url
        return {VERDICT_KEY: verdict}


@dataclass(frozen=True, slots=True)
class Hold(Deny):
    """A person can let it through."""

    approval: str | None = None
    untrusted: tuple[str, ...] = ()
    """Where it leads. Only the person is told, since the config may have supplied it."""

    def meta(self, call_id: str) -> Object:
        verdict = Deny.meta(self, call_id)[VERDICT_KEY] | {"decision": "hold"}
        return {VERDICT_KEY: verdict | {"approval": self.approval} if self.approval else verdict}


def warning_meta(findings: Iterable[str], removed: Collection[str] = ()) -> Object:
    """For the `_meta` of what the scan has flagged, or a filter has put markers in."""
    meta = {"findings": sorted(map(str, findings))}
    return {WARNING_KEY: meta | {"removed": sorted(map(str, removed))} if removed else meta}


class CallDenied(Exception):
    def __init__(self, verdict: Deny) -> None:
        self.verdict = verdict


Verdict = Deny | None
"""None lets the call go on."""
