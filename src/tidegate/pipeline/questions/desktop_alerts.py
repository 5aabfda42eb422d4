"""Brings held calls to a person's desktop, with a notification and the approval page. A flood of holds makes one."""

import asyncio
from dataclasses import dataclass

from tidegate.auth.identity.login_links import create_login_link
from tidegate.core import clock
from tidegate.core.net.public_url import PublicUrl
from tidegate.core.platform.desktop import Desktop
from tidegate.core.principal import OWNER
from tidegate.core.session import Window
from tidegate.core.tasks import TaskSet
from tidegate.security.approvals.gate import ApprovalGate
from tidegate.security.approvals.store import PAGE_PATH
from tidegate.store.errors import DatabaseError
from tidegate.store.one_time_tokens import OneTimeTokens

FLOOD_GAP_SECONDS = 3.0
"""Holds that follow each other more closely than this share an alert."""
MIN_QUIET_SECONDS, MAX_QUIET_SECONDS = 15.0, 240.0
"""The least time between two alerts while the first is unanswered. It doubles with each that is ignored."""


@dataclass
class _Alert:
    is_shown: asyncio.Task[bool]
    decision: asyncio.Task[None]
    """Ends when the hold whose page was opened is decided."""
    made_at: float
    last_hold_at: float
    quiet_seconds: float

    @property
    def is_unanswered(self) -> bool:
        return not self.decision.done() and clock.monotonic() < self.made_at + 2 * self.quiet_seconds


class DesktopAlerts:
    """Shows the alerts, and remembers the last one of each desktop."""

    def __init__(self, gate: ApprovalGate, tokens: OneTimeTokens, public_url: PublicUrl, background: TaskSet) -> None:
        self._gate, self._tokens, self._public_url, self._background = gate, tokens, public_url, background
        self._last: dict[str, _Alert] = {}

    async def alert(self, window: Window, approval_id: str) -> bool:
        """Tell the window's user of a hold, as soon as it is this hold's turn. Returns whether anything was shown."""
        desktop, now = Desktop(window.environment), clock.monotonic()
        self._last = {name: alert for name, alert in self._last.items() if alert.is_unanswered}
        alert = last = self._last.get(desktop.name)
        if last and now - last.last_hold_at > FLOOD_GAP_SECONDS:
            await asyncio.wait([last.decision], timeout=max(last.made_at + last.quiet_seconds - now, 0))
            alert = newer if (newer := self._last.get(desktop.name)) is not last else None
        if alert is None:
            quiet = min(2 * last.quiet_seconds, MAX_QUIET_SECONDS) if last and last.is_unanswered else MIN_QUIET_SECONDS
            is_shown = self._background.spawn(self._show(desktop, window, approval_id))
            decision = self._background.spawn(self._gate.wait_for_decision(approval_id, 2 * quiet))
            alert = self._last[desktop.name] = _Alert(is_shown, decision, clock.monotonic(), now, quiet)
        alert.last_hold_at = clock.monotonic()
        if not await asyncio.shield(alert.is_shown):
            alert.decision.cancel()  # Another window may have the programs that this one lacks.
        return alert.is_shown.result()

    async def _show(self, desktop: Desktop, window: Window, approval_id: str) -> bool:
        path = f"{PAGE_PATH}/{approval_id}"
        title, text = f"{window.app.title} is waiting for your approval", f"Decide at {self._public_url.base}{path}"
        return any(await asyncio.gather(desktop.notify(title, text), self._open_page(desktop, window, path)))

    async def _open_page(self, desktop: Desktop, window: Window, path: str) -> bool:
        # Behind a proxy, or from Windows into WSL, a connection does not show who made it.
        is_direct = self._public_url.is_direct and "WSL_DISTRO_NAME" not in window.environment
        try:
            link = await create_login_link(self._tokens, self._public_url.base, OWNER, (), path, is_local=is_direct)
        except DatabaseError:
            return False
        return await desktop.open(link)
