"""Attributing a server's questions and log messages to the caller that they are for.

Only a Streamable HTTP server says which call caused them. Otherwise they go to a running call, if all running calls are
one principal's, and one conversation's. Between calls they go to the session of the instance's owner, if it has just
one.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from tidegate.core import clock
from tidegate.core.call import Call
from tidegate.core.lru import lru_put
from tidegate.core.principal import Principal
from tidegate.core.wire import capabilities, jsonrpc, levels, questions
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.core.wire.results import strip_claims
from tidegate.core.wire.revisions import RELATED_TASK, Era
from tidegate.security.filters.message import Outbound
from tidegate.security.filters.server_output import Recipient, ServerOutput
from tidegate.upstream.client.connection import PendingCall
from tidegate.upstream.notification_hub import ClientStream
from tidegate.upstream.questions.conversation_turns import ConversationTurns, conversation_of
from tidegate.upstream.questions.roots import DeferredRoots
from tidegate.upstream.questions.suspended_calls import ResumableCall

_SAME_BURST_SECONDS = 0.25
_RECENT_USE_SECONDS = 60.0
_MAX_LINKS = _MAX_TOOLS = 1000
_NOBODY_TO_ASK = "No client can be told to be the one to ask."
_LOG_METHOD = "notifications/message"
_ELICITATION_COMPLETE = "notifications/elicitation/complete"


class RequestAttributor:
    """Routes what one instance sends unasked. `streams` returns its clients' open streams, oldest first."""

    def __init__(self, streams: Callable[[], list[ClientStream]], output: ServerOutput) -> None:
        self.running_calls: dict[PendingCall, None] = {}
        """An ordered set, oldest first."""
        self.is_private = False
        """Whether only one principal uses the instance."""
        self.may_keep_roots = False
        """Whether only one person uses it, so that the server may keep that person's roots."""
        self.finished_at: dict[Principal, float] = {}
        """When each principal's last call on a shared instance ended."""
        self.roots = DeferredRoots()
        self.turns = ConversationTurns(self.running_calls)
        self._streams = streams
        self._output = output
        self._url_elicitations: dict[str, PendingCall] = {}
        self._asking_tools: set[str] = set()
        self._completed_tools: set[str] = set()
        self._abandoned_until: dict[Principal, float] = {}

    def record_completed(self, pending: PendingCall) -> None:
        """Note that a tool ran to its end. One that has done so without asking is assumed not to ask."""
        if len(self._completed_tools) < _MAX_TOOLS:
            self._completed_tools.add(_tool_name(pending))

    def is_ambiguous(self, pending: PendingCall) -> bool:
        """Whether this call might ask while a question could also come from another principal's abandoned call."""
        return not self._is_quiet(pending) and self._has_other_abandoned_call(pending.call.caller.principal)

    def needs_turn(self, pending: PendingCall, *, is_stdio: bool) -> bool:
        """Whether this call might ask without being named. Roots do not count, as every conversation has the same."""
        if self._is_quiet(pending) or not (is_stdio or self._asking_tools):
            return False
        declared = capabilities.parsed(pending.call.caller.traits.capabilities)
        return "elicitation" in declared or "sampling" in declared

    def record_abandoned(self, pending: PendingCall, seconds: float) -> None:
        """Note that a call was given up. It may run on for `seconds`, and ask during another principal's call."""
        self.turns.abandoned.add(pending)
        if not self.is_private:
            self._abandoned_until[pending.call.caller.principal] = clock.monotonic() + seconds

    def record_url_elicitation(self, pending: PendingCall, params: Object) -> None:
        """Remember which call a link belongs to, for when the server reports that the person is done there."""
        elicitation_id = params.get("elicitationId")
        if type(elicitation_id) is str and pending.call.caller.traits.era is Era.LEGACY:
            lru_put(self._url_elicitations, elicitation_id, pending, _MAX_LINKS)

    def route_question(self, pending: PendingCall | None, question: Object, task_id: object) -> asyncio.Future[Object]:
        """Put a question to its caller and return the future answer. Raises `RpcError` if there is none to ask."""
        is_for_roots = question["method"] == capabilities.ROOTS
        if is_for_roots and self.roots.fixed is not None:
            return self.roots.defer(None)
        known = pending or self._call_for_task(task_id)
        candidates = [] if known else self._possible_askers()
        if not is_for_roots and any(map(conversation_of, candidates)):
            return asyncio.ensure_future(self._ask_in_its_conversation(candidates, question))
        pending = known or self._guess_call(candidates)
        if isinstance(pending, ResumableCall):
            answer = self._ask(pending, question)
            if is_for_roots and self.may_keep_roots:
                return self.roots.defer(answer)
            if not known and len(self.running_calls) > 1:
                return asyncio.ensure_future(self._reroute_if_cancelled(answer, question))
            return answer
        if self.is_private or (is_for_roots and self.may_keep_roots):
            streams = reversed(self._streams())
            ask = next((partial(stream.ask, self._output.server) for stream in streams if stream.ask), None)
            if is_for_roots:
                return self.roots.defer(asyncio.ensure_future(ask(question)) if ask else None)
            if ask:
                return asyncio.ensure_future(ask(question))
        raise RpcError(jsonrpc.INTERNAL_ERROR, _NOBODY_TO_ASK)

    def route_notification(self, method: str, params: Object, pending: PendingCall | None) -> None:
        """Relay a log message, a task's progress or the completion of a link. Anything else is dropped."""
        if method == _LOG_METHOD:
            self._route_log(params, pending)
        elif method == "notifications/progress":
            # This is a task's progress: its request was answered when the task began.
            for running in self.running_calls:
                if running.task_id and running.request_id == params.get("progressToken"):
                    running.handle_progress(params)
        elif method == _ELICITATION_COMPLETE:
            elicitation_id = str(params.get("elicitationId"))
            if origin := self._url_elicitations.pop(elicitation_id, None):
                # Once a session's call is over, this goes to that session's own stream.
                origin.relay(Outbound.UPDATE, {"elicitationId": elicitation_id}, partial(origin.notify, method))

    def _ask(self, pending: ResumableCall, question: Object) -> asyncio.Future[Object]:
        if questions.is_link(question):
            self.record_url_elicitation(pending, question["params"])
        return pending.questions.ask(question)

    async def _ask_in_its_conversation(self, candidates: list[PendingCall], question: Object) -> Object:
        """Ask one of a host's calls. If that one ends first, only another of the same conversation is asked."""
        candidates = await self.turns.narrow([call for call in candidates if not call.task_id] or candidates)
        while isinstance(pending := self._guess_call(candidates), ResumableCall):
            self._add_labels_of_other_conversations(pending.call)
            answer = self._ask(pending, question)
            try:
                await self.turns.wait_for_answer(pending, answer)
            finally:
                answer.cancel()
            if not answer.cancelled():
                return answer.result()
            candidates = [call for call in candidates if call is not pending and call in self.running_calls]
        raise RpcError(jsonrpc.INTERNAL_ERROR, _NOBODY_TO_ASK)

    async def _reroute_if_cancelled(self, answer: asyncio.Future[Object], question: Object) -> Object:
        """Wait for the answer. If the guessed call ends first, the guess was wrong, and another call is asked."""
        try:
            await asyncio.wait([answer])
        finally:
            answer.cancel()
        return await self.route_question(None, question, None) if answer.cancelled() else answer.result()

    def _route_log(self, params: Object, pending: PendingCall | None) -> None:
        level = params.get("level")
        if type(level) is not str or level not in levels.LEVELS:
            return
        params = {"data": None} | {key: value for key, value in params.items() if value is not None}
        strip_claims(params)
        params.get("_meta", {}).pop(RELATED_TASK, None)
        candidates = [pending] if pending else self._if_single_principal(list(self.running_calls))
        if candidates and not pending and self._was_used_by_another(candidates[0]):
            return  # It may be a late message from the other principal's call.
        if len(set(map(conversation_of, candidates))) > 1:
            return  # One user's conversation must not get another's message.
        if candidates:
            interested = (other for other in reversed(candidates) if levels.admits(other.call.log_level, level))
            if target := next(interested, None):
                self._send_log(params, target.call.caller.principal, target.notify, target.call)
        elif self.is_private:
            for stream in self._streams():
                if levels.admits(stream.log_level(), level):
                    self._send_log(params, stream.caller.principal, stream.send_notification)

    def _send_log(
        self, params: Object, principal: Principal, notify: Callable[[str, Object], None], call: Call | None = None
    ) -> None:
        """Relay a log message under the server's labels, not a tool's, since any call can draw out any message."""
        recipient = Recipient(principal, self._output.read_labels_for("logs"))
        if call:
            recipient = recipient._replace(call_id=call.id, conversation=call.conversation)
        self._output.notify(Outbound.LOG, params, recipient, partial(notify, _LOG_METHOD))

    def _is_quiet(self, pending: PendingCall) -> bool:
        tool = _tool_name(pending)
        return tool in self._completed_tools and tool not in self._asking_tools

    def _has_other_abandoned_call(self, principal: Principal) -> bool:
        now = clock.monotonic()
        self._abandoned_until = {who: until for who, until in self._abandoned_until.items() if until > now}
        return any(who != principal for who in self._abandoned_until)

    def _call_for_task(self, task_id: object) -> PendingCall | None:
        return next((pending for pending in self.running_calls if task_id and pending.task_id == task_id), None)

    def _if_single_principal(self, calls: list[PendingCall]) -> list[PendingCall]:
        principals = {pending.call.caller.principal for pending in calls}
        if len(principals) != 1 or self._has_other_abandoned_call(principals.pop()):
            return []
        return calls

    def _was_used_by_another(self, pending: PendingCall) -> bool:
        cutoff = clock.monotonic() - _RECENT_USE_SECONDS
        self.finished_at = {who: at for who, at in self.finished_at.items() if at > cutoff}
        return any(who != pending.call.caller.principal for who in self.finished_at)

    def _possible_askers(self) -> list[PendingCall]:
        """Return the running calls that can take a question, if they are all one principal's."""
        return self._if_single_principal([call for call in self.running_calls if isinstance(call, ResumableCall)])

    def _guess_call(self, candidates: list[PendingCall]) -> PendingCall | None:
        if len(candidates) == 1 and len(self._asking_tools) < _MAX_TOOLS:
            self._asking_tools.add(_tool_name(candidates[0]))
        now = asyncio.get_running_loop().time()
        return min(candidates, key=partial(self._guess_rank, now), default=None)

    def _add_labels_of_other_conversations(self, guessed: Call) -> None:
        """A call that already waits for an answer may have asked again, so the question may carry what that reads."""
        own = guessed.conversation and guessed.conversation.id
        for other in (pending.call for pending in self.running_calls):
            if guessed.read_labels and other.read_labels and (other.conversation and other.conversation.id) != own:
                guessed.read_labels.labels |= other.read_labels.labels

    def _guess_rank(self, now: float, pending: PendingCall) -> tuple[bool, bool, bool, float]:
        # Calls that came together ask in their order. Otherwise the most recently active one is asking.
        is_old = pending.answered_at < now - _SAME_BURST_SECONDS
        order = -pending.answered_at if is_old else pending.answered_at
        return _tool_name(pending) not in self._asking_tools, pending.has_open_question, is_old, order


def _tool_name(pending: PendingCall) -> str:
    return str(pending.call.params.get("name"))
