"""The verdicts with which the gateway stops a call, and their reason codes."""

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
    """Why a call was stopped. These codes are public: clients, the audit log and the metrics all see them."""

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
    STATE_LOST = "state_lost"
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
    """A page at which a person can unblock a call, by approving it or signing in."""

    url: str
    message: str
    wait_key: str
    """What the gateway waits for meanwhile, as `KIND WHICH`."""


@dataclass(frozen=True, slots=True)
class Deny:
    """A verdict that stops a call."""

    reason: Reason
    advice: str
    """For the model: what happened, and what to do next."""
    may_have_run: bool = False
    retry_after: int | None = None
    """In seconds."""
    rule_line: int | None = None
    """The line of the config that has the deciding rule. It goes only to the audit log."""
    link: ActionLink | None = None

    def meta(self, call_id: str) -> Object:
        """Return the verdict as a result's `_meta`."""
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
    """A denial that a person can lift."""

    approval: str | None = None
    untrusted: tuple[str, ...] = ()
    """The call's untrusted destinations. Only the person sees them, since the config may have supplied them."""

    def meta(self, call_id: str) -> Object:
        verdict = Deny.meta(self, call_id)[VERDICT_KEY] | {"decision": "hold"}
        return {VERDICT_KEY: verdict | {"approval": self.approval} if self.approval else verdict}


def warning_meta(findings: Iterable[str], removed: Collection[str] = ()) -> Object:
    """Return the `_meta` for a message that the scan has flagged, or that a filter has put markers in."""
    meta = {"findings": sorted(map(str, findings))}
    return {WARNING_KEY: meta | {"removed": sorted(map(str, removed))} if removed else meta}


class CallDenied(Exception):
    """Ends a call with a verdict. The pipeline turns it into the call's result."""

    def __init__(self, verdict: Deny) -> None:
        self.verdict = verdict


Verdict = Deny | None
"""None lets the call go on."""
