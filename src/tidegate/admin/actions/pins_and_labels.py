"""Accepts and dismisses the definitions that wait for review, and corrects tools' labels."""

from collections.abc import Sequence
from typing import Any

from tidegate.admin.actions.context import AdminContext
from tidegate.catalog.pins.queries import select_pins
from tidegate.catalog.pins.review import PinReview, resolve_reviews, select_reviews
from tidegate.config import Config
from tidegate.config.editing.labels import LabelEdit
from tidegate.core.errors import UserError


async def find_reviews(admin: AdminContext, config: Config | None, names: Sequence[str] | None) -> list[PinReview]:
    """List the waiting reviews that `names` picks by id, SERVER__TOOL or server. With no names, list them all."""
    async with admin.database.read() as connection:
        reviews = await select_reviews(connection, config.servers if config else None)
    return [review for review in reviews if not names or {review.id, review.server, str(review)} & {*names}]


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


async def set_labels(admin: AdminContext, edit: LabelEdit, detail: dict[str, Any]) -> None:
    """Write a tool's labels to the config. If the write fails, a second record says so."""
    await admin.record("labels.set", **detail)
    try:
        edit.write()
    except UserError:
        await admin.record("labels.set", outcome="failed", **detail)
        raise
