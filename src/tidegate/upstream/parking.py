"""Conversations that are between two rounds."""

import asyncio
import secrets
from collections.abc import Callable

from tidegate.core.call import Call
from tidegate.core.principal import Principal
from tidegate.upstream.conversation import ResumableCall
from tidegate.upstream.errors import TooManyCalls

MAX_PER_PRINCIPAL = 256


class SuspendedCalls:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        """How long a caller has to come back."""
        self._by_principal: dict[
            Principal, dict[str, tuple[ResumableCall, asyncio.TimerHandle]]
        ] = {}

    def __bool__(self) -> bool:
        return any(self._by_principal.values())

    def suspend(self, resumable: ResumableCall) -> str:
        """A ticket, which is good for one round."""
        principal = resumable.call.caller.principal
        by_token = self._by_principal.setdefault(principal, {})
        if len(by_token) >= MAX_PER_PRINCIPAL:
            raise TooManyCalls(
                f"has a question, but {len(by_token)} of your calls are awaiting answers"
            )
        resume_token = secrets.token_urlsafe(16)
        timer = asyncio.get_running_loop().call_later(
            self.timeout, self.cancel, principal, resume_token
        )
        by_token[resume_token] = resumable, timer
        return resume_token

    def find(self, principal: Principal, resume_token: str | None) -> ResumableCall | None:
        found = self._by_principal.get(principal, {}).get(resume_token or "")
        return found[0] if found else None

    def pop(self, principal: Principal, resume_token: str | None) -> ResumableCall | None:
        by_token = self._by_principal.get(principal, {})
        if resume_token is None or resume_token not in by_token:
            return None
        resumable, timer = by_token.pop(resume_token)
        timer.cancel()
        if not by_token:
            del self._by_principal[principal]
        return resumable

    def cancel(self, principal: Principal, resume_token: str | None) -> None:
        if resumable := self.pop(principal, resume_token):
            resumable.cancel()

    def cancel_where(self, predicate: Callable[[Call], bool]) -> None:
        for principal, by_token in list(self._by_principal.items()):
            for resume_token in [
                resume_token
                for resume_token in by_token
                if predicate(by_token[resume_token][0].call)
            ]:
                self.cancel(principal, resume_token)

    def close(self) -> None:
        self.cancel_where(lambda call: True)
