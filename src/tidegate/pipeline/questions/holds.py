"""Asks about a held call where the person is: by a form in the app, on the desktop, or else in the call's result."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tidegate.config.live import LiveConfig
from tidegate.core import clock
from tidegate.core.call import Ask, Call, Continuation, Notify
from tidegate.core.net.public_url import PublicUrl
from tidegate.core.principal import OWNER, person_of
from tidegate.core.session import Window
from tidegate.core.tasks import TaskSet
from tidegate.core.verdict import Deny, Hold
from tidegate.core.wire import jsonrpc, questions
from tidegate.core.wire.codec import Object, value_at
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.pipeline.context import CallContext
from tidegate.pipeline.errors import denial_result
from tidegate.pipeline.questions import url_elicitation
from tidegate.pipeline.questions.approval_form import ApprovalForms, shows_forms
from tidegate.pipeline.questions.desktop_alerts import DesktopAlerts
from tidegate.pipeline.questions.hold_text import HoldText
from tidegate.pipeline.questions.url_elicitation import GATEWAY_ORIGIN, MAX_WAIT_SECONDS, QUESTION_KEY
from tidegate.security.approvals.gate import WAIT_KIND, ApprovalGate
from tidegate.security.approvals.store import MAX_PENDING
from tidegate.security.audit.writer import AuditWriter
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.upstream.accounts.index import AccountIndex

_FORM, _DESKTOP = "form", "desktop"
"""Like the kinds of link, each begins the `server_state` of a call that has been asked about in that way."""
_ANSWER_TIME_RATIO = 0.85
"""The gateway gives up on its own question before a batch would, and so can still say how to go on."""
_PROGRESS = "notifications/progress"
_PROGRESS_INTERVAL, _PROGRESS_STEP = 10.0, 1e-6


class HoldAsker:
    """Turns the verdict that stopped a call into a question, a wait or a result. A call is asked about only once."""

    def __init__(
        self,
        live_config: LiveConfig,
        gate: ApprovalGate,
        accounts: AccountIndex,
        tokens: OneTimeTokens,
        audit: AuditWriter,
        public_url: PublicUrl,
        data_dir: Path,
        background: TaskSet,
    ) -> None:
        self._live_config, self._gate, self._accounts = live_config, gate, accounts
        self._text = HoldText(public_url, data_dir)
        self._forms = ApprovalForms(gate.approvals, audit)
        self._alerts = DesktopAlerts(gate, tokens, public_url, background)
        self._waiting: Counter[Window] = Counter()

    async def respond(self, ctx: CallContext, verdict: Deny) -> Object | None:
        """Return the call's result or question, or None if a person has decided and it must pass the guards again."""
        call, window = ctx.call, ctx.call.caller.session
        verdict = self._text.complete(call, verdict)
        if isinstance(verdict, Hold) and verdict.approval and isinstance(window, Window):
            was_asked = ctx.resumed_from and _parse(ctx.resumed_from)[0] in (_FORM, _DESKTOP)
            if was_asked or window.is_leaving.is_set() or call.continuation or call.method not in questions.MAY_ASK:
                return denial_result(call, verdict)
            # A form's answer and the signed-in page both act as the owner.
            is_owner = person_of(call.caller.principal.user) == OWNER
            if is_owner and shows_forms(call, window):
                return await self._form_round(call, window, verdict, verdict.approval)
            if is_owner and window.app.has_desktop and self._waiting[window] < MAX_PENDING:
                if (is_decided := await self._wait_on_desktop(ctx, window, verdict.approval)) is False:
                    return denial_result(call, verdict)
                if is_decided:
                    call.continuation = Continuation(GATEWAY_ORIGIN, 2, call.id, None, _DESKTOP)
                    return None
        elicitation = verdict.link and url_elicitation.request(call, verdict.link, ctx.resumed_from)
        return elicitation or denial_result(call, verdict)

    async def resume(self, call: Call) -> Continuation:
        """Act on the answer to the gateway's own question, and restore the call to its first round.

        Accepting a link proves nothing. It only makes the gateway wait before the guards run again.
        """
        state, answer = call.continuation, call.params.pop("inputResponses", {}).get(QUESTION_KEY, {})
        assert state
        call.continuation = call.input_errors = None
        kind, wait_id = _parse(state)
        if kind == _FORM:
            await self._forms.apply_answer(call, wait_id.partition(" ")[2], answer)
        elif answer.get("action") == "accept":
            seconds = min(self._patience(call), MAX_WAIT_SECONDS)
            await _first_of(call, self._person_acts(state, seconds))
        return state

    async def put_question(
        self, call: Call, state: Continuation, ask: Ask, turn: asyncio.Lock | None, question: Object
    ) -> Object:
        """Put the gateway's own question to a client that leaves the rounds to it. Returns the next round's answer.

        The question is withdrawn if the person acts elsewhere first, or not at all. Forms that share a `turn` are shown
        one at a time, and each answer is applied within its turn, since it may settle the other calls.
        """
        (kind, wait_id), link_answer = _parse(state), dict[str, Any]()
        approval_id, _, form_id = wait_id.partition(" ")

        async def collect() -> None:
            with suppress(RpcError):
                if kind != _FORM:
                    link_answer.update(await ask(question))
                    return
                async with turn or nullcontext():
                    if await self._gate.is_open(approval_id):
                        await asyncio.shield(self._forms.apply_answer(call, form_id, await ask(question)))

        await _first_of(call, collect(), self._person_acts(state, self._patience(call)))
        return link_answer

    async def _form_round(self, call: Call, window: Window, hold: Hold, approval_id: str) -> Object:
        if (form := await self._forms.create(window, approval_id, hold.link and hold.link.url)) is None:
            return denial_result(call, hold)
        state = Continuation(GATEWAY_ORIGIN, 2, call.id, None, f"{_FORM} {approval_id} {form[0]}")
        return {"resultType": "input_required", "inputRequests": {QUESTION_KEY: form[1]}, "requestState": state}

    async def _wait_on_desktop(self, ctx: CallContext, window: Window, approval_id: str) -> bool | None:
        """Alert the person, and return whether they decided in time. Returns None if nothing could be shown."""
        call, is_shown = ctx.call, True

        async def keep_waiting() -> None:
            nonlocal is_shown
            if is_shown := await self._alerts.alert(window, approval_id):
                await asyncio.Event().wait()

        if ctx.on_admitted:  # The later calls of a batch wait for this.
            ctx.on_admitted()
        self._waiting[window] += 1
        try:
            decision = self._gate.wait_for_decision(approval_id, self._patience(call))
            await _first_of(call, decision, keep_waiting(), _report_progress(call))
        finally:
            self._waiting -= Counter([window])
        if not is_shown:
            return None
        return not window.is_leaving.is_set() and not await self._gate.is_open(approval_id)

    def _person_acts(self, state: Continuation, seconds: float) -> Awaitable[None]:
        kind, wait_id = _parse(state)
        if kind in (_FORM, WAIT_KIND):
            return self._gate.wait_for_decision(wait_id.partition(" ")[0], seconds)
        return url_elicitation.wait_for_account(self._accounts, wait_id, seconds)

    def _patience(self, call: Call) -> float:
        """Return how many seconds more a call may wait for a person."""
        seconds = self._live_config.current.limits.input_timeout * _ANSWER_TIME_RATIO
        if not isinstance(window := call.caller.session, Window):
            return seconds
        started_at = clock.time_of_id(call.id) or clock.time()
        return min(seconds, started_at + window.app.hold_wait - clock.time())


def _parse(state: Continuation) -> tuple[str, str]:
    kind, _, wait_id = str(state.server_state).partition(" ")
    return kind, wait_id


async def _first_of(call: Call, *waits: Awaitable[Any]) -> None:
    """Wait until one of these ends, or the call's window is about to close, and cancel the rest."""
    leaving = [window.is_leaving.wait()] if isinstance(window := call.caller.session, Window) else []
    tasks = [asyncio.ensure_future(wait) for wait in (*waits, *leaving)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()


async def _report_progress(call: Call) -> None:
    """Tell the app for ever that the call is alive. The steps are tiny, since the server's own must rise above them."""
    if (token := value_at(call.params, ("_meta", "progressToken"))) is None:
        await asyncio.Event().wait()
    notify = call.notify
    for step in itertools.count(1):
        params = {"progressToken": token, "progress": step * _PROGRESS_STEP, "message": "Waiting for your approval"}
        call.notify = partial(_drop_lower_progress, notify, params["progress"])
        notify(jsonrpc.notification(_PROGRESS, params))
        await asyncio.sleep(_PROGRESS_INTERVAL)


def _drop_lower_progress(notify: Notify, reported: float, message: Object) -> bool | None:
    return (message["method"] == _PROGRESS and message["params"]["progress"] <= reported) or notify(message)
