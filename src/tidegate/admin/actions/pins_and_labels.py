"""Accepts and dismisses the definitions that wait for review, and corrects tools' labels."""

from collections.abc import Sequence
from typing import Any

from tidegate.admin.actions.context import AdminContext
from tidegate.catalog.pins.queries import select_pins
from tidegate.catalog.pins.review import PinReview, ServerReview, resolve_reviews, select_reviews
from tidegate.config import Config
from tidegate.config.editing.labels import LabelEdit
from tidegate.core.errors import UserError
from tidegate.security.allowances.store import Allowance
from tidegate.security.approvals import decisions
from tidegate.security.approvals.store import Approval


async def find_reviews(admin: AdminContext, config: Config | None, names: Sequence[str] | None) -> list[ServerReview]:
    """List the servers' reviews, cut down to what `names` picks by id, SERVER__TOOL or server, if any are given."""
    async with admin.database.read() as connection:
        reviews = await select_reviews(connection, config.servers if config else None)
    found = []
    for review in reviews:
        if not names or review.server in names or review.id in names:
            found.append(review)
        elif picked := [one for one in review.waiting if one.id in names or str(one) in names]:
            found.append(ServerReview(review.server, picked, [], []))
    return found


async def decide_reviews(admin: AdminContext, reviews: Sequence[PinReview], *, accept: bool) -> None:
    """Accept or dismiss exactly these definitions. Either can release held calls, so both are recorded first."""
    await resolve_reviews(admin.database, reviews, admin.record, accept=accept)


async def pinned_tools(admin: AdminContext) -> set[tuple[str, str]]:
    """Find the server and name of every tool that is pinned or waits for review, for any client."""
    return {
        (pin_key.server, tool)
        for pins in (await admin.read(select_pins)).values()
        for pin_key, pin_state in pins.states.items()
        if pin_key.kind == "tools"
        for tool in (*pin_state.accepted, *pin_state.waiting)
    }


async def confirm_read_only(admin: AdminContext, approval: Approval) -> Allowance:
    """Say that a held call's tool only reads. It is for administrators, and `undo_decision` takes it back."""
    return await decisions.correct_label(admin.database, approval, admin.user, admin.record)


async def set_labels(admin: AdminContext, edit: LabelEdit, detail: dict[str, Any]) -> None:
    """Write a tool's labels to the config. If the write fails, a second record says so."""
    await admin.record("labels.set", **detail)
    try:
        edit.write()
    except UserError:
        await admin.record("labels.set", outcome="failed", **detail)
        raise
