"""Turning a hold into an approval to wait for, or spending the one that a person has given."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

from tidegate.approvals import held
from tidegate.approvals.held import Approval, Approvals, Request, State, Summary
from tidegate.approvals.taints import Holder
from tidegate.catalog.narrow import widened
from tidegate.core.call import Call
from tidegate.core.labels import OUTWARD
from tidegate.core.verdict import Deny, Hold, Link, Reason, Stopped
from tidegate.guards.case import Case
from tidegate.guards.flow.check import sent_by
from tidegate.outbound.taint import unstorable
from tidegate.pipeline.webhook import Announcer
from tidegate.store.faults import DatabaseError
from tidegate.store.tickets import Tickets
from tidegate.wire.codec import Object, canonical, encode
from tidegate.wire.jsonrpc import INVALID_PARAMS, RpcError

AWAITED = "approval"

_ABOUT_CONTENT = (Reason.CREDENTIAL_IN_ARGUMENTS, Reason.SECRET_READ, Reason.UNTRUSTED_LINK)
_SOURCES_RECORDED = 6
_NO_OTHER_WAY = "Do not try another way to do this."


class Holding:
    def __init__(
        self, approvals: Approvals, tickets: Tickets, base_url: Callable[[], str | None]
    ) -> None:
        self.approvals = approvals
        self.announcer = Announcer()
        self._tickets = tickets
        self._base_url = base_url

    async def settle(self, case: Case, hold: Hold | None) -> str | None:
        """Returns only if the call may go on, with the approval that it has spent, if any."""
        holder = Holder.of(case.call.caller.principal)
        try:
            if hold is None:
                spent = await self._heed_decision(case, holder)
            elif case.call.resumes and not _is_about_its_answers(case, hold):
                await self._admit_round(case)
                spent = None
            else:
                spent = await self._claim(case, holder, hold)
        except DatabaseError as error:
            raise unstorable(error, may_have_run=False) from None
        if spent:
            case.notes |= {"approval": spent.id, "approved_by": spent.decided_by}
        return spent.id if spent else None

    async def refund(self, approval_id: str) -> None:
        with suppress(DatabaseError):
            await self.approvals.refund(approval_id)

    async def await_decision(self, call: Call, approval_id: str, seconds: float) -> None:
        with suppress(DatabaseError):
            await self.approvals.await_decision(approval_id, seconds)

    async def _heed_decision(self, case: Case, holder: Holder) -> Approval | None:
        """For a call that the rules now let pass.

        Its denial stands all the same, and its approval must not be left for a second run.
        """
        own = self.approvals.decided.get(holder)
        if not own:
            return None
        # A server ignores a key that it does not declare, so adding one makes no new call.
        exact, declared = _fingerprint(case), _fingerprint(case, only_declared=True)
        if own.isdisjoint((exact, declared)):
            return None
        if denial := await self.approvals.denial_of(holder, exact, declared):
            raise _denied(case, denial)
        return await self.approvals.spend(holder, exact) if exact in own else None

    async def _admit_round(self, case: Case) -> None:
        """Its arguments were judged in its first round. Each later one is good once."""
        call = case.call
        assert call.resumes
        name, seconds = f"{call.id} {call.resumes.round}", case.limits.input_timeout
        if not await self._tickets.is_new("round", name, seconds):
            raise RpcError(INVALID_PARAMS, "This requestState was used before.")

    async def _claim(self, case: Case, holder: Holder, hold: Hold) -> Approval:
        call, guard, why = case.call, case.flow.guard, f"The call was not made: {hold.advice}."
        request = Request(sent_by(call.params), list(hold.untrusted))
        if call.method == "completion/complete":  # Nobody approves each keystroke.
            raise Stopped(Deny(hold.reason, why))
        if len(encode(request.params)) > held.MAX_BYTES:
            advice = f"{why} Nobody can review over {held.MAX_BYTES:,} bytes. Tell the user."
            raise Stopped(Deny(Reason.TOO_LARGE_TO_HOLD, advice))
        try:
            approval = await self.approvals.claim(
                holder, _fingerprint(case), _summary(case, hold), request, guard.approval_timeout
            )
        except held.TooMany:
            advice = f"{why} {held.MAX_OPEN} of your calls are held already. Tell the user."
            raise Stopped(Deny(Reason.TOO_MANY_APPROVALS, advice)) from None
        if approval.state is State.SPENT:
            return approval
        if approval.state is State.DENIED:
            raise _denied(case, approval)
        case.notes["approval"] = approval.id
        if sources := approval.summary.sources[:_SOURCES_RECORDED]:
            case.notes["after"] = [mark.described() for mark in sources]
        base = self._base_url()
        url = base and f"{base}{held.PAGE_PATH}/{approval.id}"
        if guard.webhook and approval.summary.call_id == call.id:
            self.announcer.announce(guard.webhook, approval, url)
        raise Stopped(_waiting(call, hold, approval.id, url))


def _denied(case: Case, approval: Approval) -> Stopped:
    case.notes["approval"] = approval.id
    case.notes.pop("allowance", None)
    advice = f"The call was not made: a person has denied it. {_NO_OTHER_WAY}"
    return Stopped(Deny(Reason.APPROVAL_DENIED, advice))


def _waiting(call: Call, hold: Hold, approval_id: str, url: str | None) -> Hold:
    command = f"run `tidegate approvals show {approval_id}`"
    what, then = "The call was not made", "Once they have approved, make the identical call again"
    if call.resumes:
        what = "The answer to the server's question was not sent"
        then = "A new call brings a new answer, so they have to allow the tool, not just approve"
    advice = (
        f"{what}. It is held for approval, because {hold.advice}. Only the user can decide: "
        f"ask them to {f'open {url} or {command}' if url else command}. {then}. {_NO_OTHER_WAY}"
    )
    message = f"A call is held for your approval, because {hold.advice}."
    link = Link(url, message, f"{AWAITED} {approval_id}") if url else None
    return replace(hold, advice=advice, approval=approval_id, link=link)


def _fingerprint(case: Case, *, only_declared: bool = False) -> str:
    call, item, sent = case.call, case.item, sent_by(case.call.params)
    sent["arguments"] = sent.get("arguments") or {}
    if only_declared and case.tool and (known := case.tool.own_schema.get("properties")):
        sent["arguments"] = {key: one for key, one in sent["arguments"].items() if key in known}
    if item and item.narrowing:
        sent["arguments"] = widened(item.narrowing, sent["arguments"])
    sent.pop("uri", None)  # The subject has it, as it is on every endpoint.
    bound = [call.method, case.subject, item and item.pin.digest, sent]
    return sha256(canonical(bound)).hexdigest()


def _summary(case: Case, hold: Hold) -> Summary:
    call, principal = case.call, case.call.caller.principal
    subject = case.subject.in_general()
    return Summary(
        call.method,
        subject.server,
        str(subject),
        case.labels.effect if case.tool else None,
        hold.reason,
        call.id,
        list(case.flow.taints.of(principal).marks.values()),
        call.caller.is_app or case.flow.is_always_tainted(principal),
    )


def says_something(answer: Object) -> bool:
    """Beyond a yes or a no, and the client's roots."""
    return any(value for key, value in answer.items() if key not in ("action", "roots", "_meta"))


def _is_about_its_answers(case: Case, hold: Hold) -> bool:
    """Whatever a sink is told counts. Elsewhere it is what a model wrote for a tool that sends."""
    answers = case.call.params.get("inputResponses", {}).values()
    if case.is_sink and case.flow.could_leak_to(case.server.name, case.call.caller):
        return any(map(says_something, answers))
    is_sampled = any("role" in answer for answer in answers)
    return is_sampled and case.labels.effect in OUTWARD and hold.reason in _ABOUT_CONTENT
