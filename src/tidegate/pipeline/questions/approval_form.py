"""Asks about a held call with a form in the app that made it, and applies the answer."""

import logging
import secrets
from typing import Any
from weakref import WeakKeyDictionary

from tidegate.core.call import Call
from tidegate.core.errors import UserError
from tidegate.core.lru import lru_put
from tidegate.core.session import Window
from tidegate.core.verdict import Reason
from tidegate.core.wire.capabilities import ELICITATION, lacking
from tidegate.core.wire.codec import Object, value_at
from tidegate.security.approvals import decisions
from tidegate.security.approvals.choices import DENY, choices_for
from tidegate.security.approvals.preview import Preview, load_preview, preview_lines
from tidegate.security.approvals.store import MAX_PENDING, Approval, ApprovalStore, find_approval
from tidegate.security.audit.writer import AuditWriter, admin_entry
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS

log = logging.getLogger(__name__)

FIELD = "decision"
_MIN_PREVIEW_LINES, _MAX_PREVIEW_LINES = 10, 30
_OTHER_ROWS = 14
"""What the rest of a form takes of a terminal. Codex hides the choices for which it has no room."""


def shows_forms(call: Call, window: Window) -> bool:
    """Whether the call's app puts a form to a person. A task's questions could be answered from another connection."""
    can_be_asked = not lacking(call.caller.traits.capabilities, {"method": ELICITATION})
    return window.app.shows_forms and can_be_asked and not call.wants_task


class ApprovalForms:
    """Makes forms, each of which takes one answer, from the window to which it was sent."""

    def __init__(self, approvals: ApprovalStore, audit: AuditWriter) -> None:
        self._approvals, self._audit = approvals, audit
        self._open: WeakKeyDictionary[Window, dict[str, str]] = WeakKeyDictionary()
        """For each window, the approval's id by the id of its form."""

    async def create(self, window: Window, approval_id: str, page: str | None) -> tuple[str, Object] | None:
        """Return a new form's id and its question, or None if the held call cannot be read."""
        try:
            if (approval := await self._find(approval_id)) is None:
                return None
            request = await self._approvals.load_request(approval)
        except UserError:
            return None
        shown = await load_preview(approval, request, may_read_files=True)
        why = f"Held because {HOLD_EXPLANATIONS[Reason(approval.summary.reason)]}. {request.near_miss}".rstrip()
        where = f"In full: {page}" if page else f"Its id is {approval_id}."
        message = [*_describe(shown, window.app.terminal_rows), why, where]
        # An app that fills in a form by itself takes the first option, and so does a stray Enter.
        choices = sorted(choices_for(request), key=lambda choice: choice.id != DENY)
        field = {"type": "string", "title": "Allow this call?"}
        if window.app.folds_forms:
            field["description"] = "\n".join(message[1:])
        options = [{"const": choice.id, "title": choice.label} for choice in choices]
        schema = {"type": "object", "properties": {FIELD: field | {"oneOf": options}}, "required": [FIELD]}
        forms, form_id = self._open.setdefault(window, {}), secrets.token_urlsafe(12)
        lru_put(forms, form_id, approval_id, MAX_PENDING)
        return form_id, {"method": ELICITATION, "params": {"message": "\n".join(message), "requestedSchema": schema}}

    async def apply_answer(self, call: Call, form_id: str, answer: Object) -> None:
        """Close a form, and decide as its answer says. Anything but one of the choices decides nothing."""
        window = call.caller.session
        if not isinstance(window, Window) or not (approval_id := self._open.get(window, {}).pop(form_id, None)):
            return
        choice = value_at(answer, ("content", FIELD))
        if answer.get("action") != "accept" or type(choice) is not str:
            return
        user = call.caller.principal.user

        async def record(action: str, **detail: Any) -> None:
            entry = admin_entry(action, user, by="form", app=window.app.title, **detail)
            if choice == DENY:
                self._audit.write_later(entry)
            else:
                await self._audit.write(entry)

        try:
            if (approval := await self._find(approval_id)) and choice == DENY:
                # This also withdraws an approval that was given elsewhere while the form was open.
                await decisions.deny(self._approvals, approval, user, record)
            elif approval:
                await decisions.decide(self._approvals, approval, choice, user, record)
        except UserError as error:
            log.info("The answer about the held call %s decided nothing. %s", approval_id, error)

    async def _find(self, approval_id: str) -> Approval | None:
        async with self._approvals.database.read() as connection:
            return await find_approval(connection, approval_id)


def _describe(shown: Preview, terminal_rows: int) -> list[str]:
    room = max(terminal_rows - _OTHER_ROWS, _MIN_PREVIEW_LINES) if terminal_rows else _MAX_PREVIEW_LINES
    headline, *rest = preview_lines(shown, min(room, _MAX_PREVIEW_LINES))
    return [f"Tidegate holds a call: {headline}", *rest]
