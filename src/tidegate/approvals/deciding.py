"""A person's decision on a held call, wherever they make it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from tidegate.approvals import allowances
from tidegate.approvals.allowances import NEVER_ALLOWED, Terms, digest_of
from tidegate.approvals.held import Approval, Approvals, Request, State, move
from tidegate.approvals.scopes import stays_under
from tidegate.approvals.taints import Holder, clear_taint
from tidegate.config.model import Act
from tidegate.core.errors import UserError
from tidegate.core.labels import OUTWARD, Holds
from tidegate.core.principal import person_of
from tidegate.core.text import HIDDEN, shortened
from tidegate.core.verdict import Reason
from tidegate.scan import has_credential
from tidegate.store.database import Database
from tidegate.store.tables import allowances as table
from tidegate.wire.codec import encode

Record = Callable[..., Awaitable[None]]
"""Writes an action and its details to the audit. If it raises, nothing is granted."""


class Allowing(NamedTuple):
    seconds: float | None
    """None is standing."""
    folder: str | None = None
    same: Sequence[str] = ()
    """The arguments that must keep the values of this call."""
    is_for_whole_server: bool = False


class Extras(NamedTuple):
    """What comes with an approval, so that the like is not asked again."""

    trusts: bool = False
    allows: Allowing | None = None
    clears: bool = False

    @property
    def acts(self) -> list[Act]:
        chosen = zip((Act.TRUST, Act.ALLOW, Act.CLEAR), self, strict=True)
        return [Act.APPROVE, *(act for act, is_chosen in chosen if is_chosen)]


def offered(approval: Approval, request: Request) -> set[Act]:
    """Those that would make a difference to calls like this one."""
    summary, acts = approval.summary, {Act.APPROVE}
    if summary.reason not in NEVER_ALLOWED:
        acts.add(Act.ALLOW)
        acts |= {Act.TRUST} if request.untrusted and summary.reason != Reason.SECRET_READ else set()
        acts |= {Act.CLEAR} if summary.marks else set()
    return acts


async def approve(
    approvals: Approvals, approval: Approval, extras: Extras, by: str, record: Record
) -> list[str]:
    """Gives what was done beside, in words."""
    _check_is_open(approval)
    request, person = await approvals.request_of(approval), person_of(approval.holder.person)
    if extras.trusts and not request.untrusted:
        raise UserError("This call has no destination that could be trusted.")
    grants: list[tuple[Terms, float | None]] = [
        (Terms(destination=one), None) for one in request.untrusted if extras.trusts
    ]
    if extras.allows:
        grants.append((_terms(approval, request, extras.allows), extras.allows.seconds))
    also = [str(terms) + (f" for {seconds:g} s" if seconds else "") for terms, seconds in grants]
    also += ["clear the taint"] * extras.clears
    await record("approvals.approve", also=also, **_named(approval))
    async with approvals.database.write(is_urgent=True) as connection:
        expires_at = time.time() + approval.expires_at - approval.created_at
        changes = {"decided_by": by, "expires_at": expires_at}
        if not await move(connection, approval.id, State.PENDING, State.APPROVED, **changes):
            raise UserError("Someone else has just decided on this call.")
        for terms, seconds in grants:
            await allowances.grant(connection, person, terms, by, seconds)
        if extras.clears:
            await clear_taint(connection, approval.holder)
    return also


async def deny(approvals: Approvals, approval: Approval, by: str, record: Record) -> None:
    """Also takes back an approval that has not been spent."""
    if approval.state is not State.APPROVED:
        _check_is_open(approval)
    async with approvals.database.write(is_urgent=True) as connection:
        if not await move(connection, approval.id, approval.state, State.DENIED, decided_by=by):
            raise UserError("This call has just been decided on, or has run.")
    await record("approvals.deny", **_named(approval))


async def clear(database: Database, holder: Holder, record: Record) -> None:
    await record("taint.clear", of=holder.person, through=holder.client)
    async with database.write(is_urgent=True) as connection:
        await clear_taint(connection, holder)


async def revoke(database: Database, allowance: allowances.Allowance, record: Record) -> None:
    async with database.write(is_urgent=True) as connection:
        await allowances.revoke(connection, table.c.id == allowance.id)
    detail = {"id": allowance.id, "of": allowance.person, "terms": str(allowance.terms)}
    await record("allowances.revoke", **detail)


def _terms(approval: Approval, request: Request, wish: Allowing) -> Terms:
    summary, arguments = approval.summary, request.arguments
    if summary.reason in NEVER_ALLOWED:
        raise UserError("No allowance covers `approve: always`, or a credential in the arguments.")
    if wish.is_for_whole_server and not (wish.folder or wish.same):
        raise UserError("An allowance for a whole server needs a folder, or an argument to keep.")
    if wish.folder and summary.effect in OUTWARD:
        raise UserError("A folder does not limit where a call goes. Trust its destination instead.")
    if wish.folder and not stays_under(wish.folder, arguments):
        raise UserError(
            f"This call is not within {wish.folder}. "
            "All of its paths must be absolute, below that folder, and not hidden."
        )
    for name in set(wish.same) - set(arguments):
        raise UserError(f"This call has no argument `{name}`. It has: {', '.join(arguments)}.")
    values = {
        name.casefold(): [
            digest_of(arguments[name]),
            _shown(name, arguments[name]),
        ]
        for name in wish.same
    }
    subject = None if wish.is_for_whole_server else summary.subject
    has_secret = any(Holds.SECRET in mark.holds for mark in summary.sources)
    return Terms(None, summary.server, subject, wish.folder, values, has_secret)


def _shown(name: str, value: Any) -> str:
    """It is stored in the clear, unlike the call."""
    return HIDDEN if has_credential({name: value}) else shortened(encode(value).decode(), 80)


def _check_is_open(approval: Approval) -> None:
    if not approval.is_open:
        state = "expired" if approval.state is State.PENDING else approval.state
        raise UserError(f"This call is no longer waiting: it is {state}.")


def _named(approval: Approval) -> dict[str, Any]:
    holder, summary = approval.holder, approval.summary
    whose = {"of": holder.person, "through": holder.client}
    return {"approval": approval.id, "tool": summary.subject, "call_id": summary.call_id} | whose
