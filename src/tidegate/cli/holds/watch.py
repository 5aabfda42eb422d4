"""`tidegate approvals --watch`: shows held calls one at a time, the oldest first, and decides each with one key."""

from contextlib import suppress
from functools import partial

from tidegate.admin.actions.approvals import undo_decision
from tidegate.admin.actions.context import AdminContext
from tidegate.cli.holds.keyboard import NOT_A_KEY, Keyboard, open_keyboard
from tidegate.cli.holds.prompt import QUESTION, HoldPrompt
from tidegate.cli.terminal import show
from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible, pluralize
from tidegate.security.approvals.store import Approval, ApprovalState, find_approval, select_approvals
from tidegate.store.errors import DatabaseError

POLL_SECONDS = 0.25
QUIET_SECONDS = 0.7
"""How long the keys must rest before the next call is shown. A key that is held down repeats sooner than this."""
MAX_PREVIEW_LINES = 200

_SKIP, _UNDO, _VIEW = "s", "u", "v"
_QUIT = ("q", "\x04")


async def watch(admin: AdminContext) -> None:
    with open_keyboard() as keyboard, suppress(EOFError):
        await _Watcher(admin, keyboard).run()


class _Watcher:
    def __init__(self, admin: AdminContext, keyboard: Keyboard) -> None:
        self._admin = admin
        self._keyboard = keyboard
        self._shown: HoldPrompt | None = None
        """The call that a key would decide on."""
        self._waiting: list[Approval] = []
        self._skipped: set[str] = set()
        self._last_decided: str | None = None
        self._undone: str | None = None
        self._quiet_until = 0.0
        self._status = ""

    async def run(self) -> None:
        key: str | None = None
        while key not in _QUIT:
            try:
                await (self._refresh() if key is None else self._on_key(key))
            except DatabaseError as error:
                self._show_status(f"{error} Trying again. q quits.")
                self._shown = None
            key = await self._keyboard.read_key(POLL_SECONDS)

    async def _refresh(self) -> None:
        self._waiting = await self._admin.read(partial(select_approvals, only_open=True))
        ids = {approval.id for approval in self._waiting}
        self._skipped &= ids
        if self._shown and self._shown.approval.id not in ids:
            show(_what_became_of(await self._find(self._shown.approval.id)))
            self._put_away()  # A key may be on its way for that call.
        if self._shown:
            return
        if not (unseen := [approval for approval in self._waiting if approval.id not in self._skipped]):
            skipped = f" {pluralize(len(self._skipped), 'call')} skipped." if self._skipped else ""
            keys = ["s show the skipped"] * bool(self._skipped) + self._common_keys()
            self._show_status(f"\nWaiting for held calls.{skipped} ({', '.join(keys)})")
        elif clock.monotonic() >= self._quiet_until:
            await self._show_call(next((one for one in unseen if one.id == self._undone), unseen[0]))

    async def _show_call(self, approval: Approval) -> None:
        try:
            prompt = await HoldPrompt.load(self._admin, approval)
        except DatabaseError:
            raise
        except UserError as error:
            show(f"\nCall {approval.id} is skipped. {error}")
            self._skipped.add(approval.id)
        else:
            self._ask(prompt, MAX_PREVIEW_LINES)

    def _ask(self, prompt: HoldPrompt, max_lines: int | None) -> None:
        show("\n".join(["", *(lines := prompt.description(max_lines))]))
        is_cut = max_lines is not None and lines != prompt.description()
        keys = ["v view all"] * is_cut + ["s skip", *self._common_keys()]
        more = f" {others:,} more waiting." if (others := len(self._waiting) - 1) > 0 else ""
        self._keyboard.discard_typed()
        show("\n".join(["", *prompt.menu(), f"{QUESTION}{more} ({', '.join(keys)})"]))
        self._shown, self._status = prompt, ""

    async def _on_key(self, key: str) -> None:
        shown = self._shown
        if key == _UNDO:
            await self._undo()
        elif key == _SKIP:
            self._skipped = self._skipped | {shown.approval.id} if shown else set()
            self._shown = None
        elif not shown:
            self._put_away()
        elif key == _VIEW:
            self._ask(shown, None)
        elif key == NOT_A_KEY:
            show("That was pasted, or was not one key. It decides nothing.")
        elif word := next((word for word in shown.choices if word[0] == key), None):
            await self._decide(shown, word)

    async def _decide(self, shown: HoldPrompt, word: str) -> None:
        try:
            show(await shown.decide(self._admin, word))
            self._last_decided = shown.approval.id
        except UserError as error:
            show(str(error))
        self._put_away()

    async def _undo(self) -> None:
        approval = await self._find(self._last_decided) if self._last_decided else None
        if not approval or approval.decided_by != self._admin.user:
            show("There is no decision of yours to take back.")
            return
        try:
            await undo_decision(self._admin, approval)
        except UserError as error:
            show(str(error))
            return
        has_run = approval.state is ApprovalState.SPENT
        show(f"Call {approval.id} " + ("has already run. What it granted is revoked." if has_run else "waits again."))
        self._last_decided, self._undone = None, approval.id
        self._put_away()

    def _put_away(self) -> None:
        """Let no key decide anything until the next call is shown, and show none until the keys have rested."""
        self._shown, self._quiet_until = None, clock.monotonic() + QUIET_SECONDS

    def _common_keys(self) -> list[str]:
        return ["u undo"] * bool(self._last_decided) + ["q quit"]

    def _show_status(self, status: str) -> None:
        if status != self._status:
            show(status)
        self._status = status

    async def _find(self, approval_id: str) -> Approval | None:
        return await self._admin.read(partial(find_approval, approval_id=approval_id))


def _what_became_of(approval: Approval | None) -> str:
    if approval is None:
        return "That call has expired."
    if approval.summary.is_settled or not approval.decided_by:
        return "That call needs no decision any more."
    verb = "denied" if approval.state is ApprovalState.DENIED else "approved"
    return f"That call was {verb} elsewhere, by {escape_invisible(approval.decided_by)}."
