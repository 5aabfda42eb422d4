"""Whom a server's questions and log messages are for.

Only a Streamable HTTP server says which call caused them. Otherwise they go to a running call, if
all running calls are one principal's; and between calls to the session of the instance's owner.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from tidegate.core.principal import Principal
from tidegate.core.recent import put_newest
from tidegate.outbound.filters import Outbound
from tidegate.outbound.output import Recipient, ServerOutput
from tidegate.upstream.conversation import Conversation
from tidegate.upstream.party import Party
from tidegate.upstream.roots import HeldRoots
from tidegate.upstream.watchers import Watcher
from tidegate.wire import capabilities, jsonrpc, levels, questions
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError
from tidegate.wire.results import strip_claims
from tidegate.wire.revisions import RELATED_TASK, Era

_JUST_NOW = 0.25
_LATELY = 60.0
_MAX_LINKS = _MAX_TOOLS = 1000
_LOG = "notifications/message"
_LINK_DONE = "notifications/elicitation/complete"


class Switchboard:
    def __init__(self, streams: Callable[[], list[Watcher]], output: ServerOutput) -> None:
        """`streams` gives the open streams of the sessions that use the instance, oldest first."""
        self.parties: dict[Party, None] = {}
        """The running calls, oldest first."""
        self.is_private = False
        """Whether the instance is one principal's alone."""
        self.holds_roots = False
        """Whether it is one person's, whose roots it may therefore keep."""
        self.roots = HeldRoots()
        self._streams = streams
        self._output = output
        self._links: dict[str, Party] = {}
        self._asking_tools: set[str] = set()
        self._quiet_tools: set[str] = set()
        self._left_behind: dict[Principal, float] = {}
        self._last_heard_for: dict[Principal, float] = {}

    def note_finished(self, party: Party) -> None:
        if not self.is_private:
            if len(self._quiet_tools) < _MAX_TOOLS:
                self._quiet_tools.add(_name_of(party))
            # The latest two tell whether anyone but a given principal was here lately.
            self._last_heard_for.pop(party.call.caller.principal, None)
            self._last_heard_for[party.call.caller.principal] = time.monotonic()
            if len(self._last_heard_for) > 2:
                del self._last_heard_for[next(iter(self._last_heard_for))]

    def could_be_mistaken(self, party: Party) -> bool:
        """Whether this call may ask, at a time when its question could be another's."""
        is_quiet = (
            _name_of(party) in self._quiet_tools and _name_of(party) not in self._asking_tools
        )
        return not is_quiet and self._may_still_run_for_another(party.call.caller.principal)

    def note_abandoned(self, party: Party, seconds: float) -> None:
        """A call that was given up may run on for so long, and ask when it is another's turn."""
        if not self.is_private:
            self._left_behind[party.call.caller.principal] = time.monotonic() + seconds

    def _may_still_run_for_another(self, principal: Principal) -> bool:
        now = time.monotonic()
        self._left_behind = {who: until for who, until in self._left_behind.items() if until > now}
        return any(who != principal for who in self._left_behind)

    def note_link(self, party: Party, params: Object) -> None:
        """The server will say when the person is done at this link."""
        link_id = params.get("elicitationId")
        if type(link_id) is str and party.call.caller.traits.era is Era.LEGACY:
            put_newest(self._links, link_id, party, _MAX_LINKS)

    def take_question(
        self, question: Object, party: Party | None, task_id: object
    ) -> asyncio.Future[Object]:
        is_for_roots = question["method"] == capabilities.ROOTS
        known = party or self._following(task_id)
        party = known or self._likely_asker()
        if isinstance(party, Conversation):
            if questions.is_link(question):
                self.note_link(party, question["params"])
            answer = party.questions.ask(question)
            if is_for_roots and self.holds_roots:
                return self.roots.hold_unless(answer)
            if not known and len(self.parties) > 1:
                return asyncio.ensure_future(self._outlasting(answer, question))
            return answer
        if self.is_private or (is_for_roots and self.holds_roots):
            ask = next((one.ask for one in reversed(self._streams()) if one.ask), None)
            if is_for_roots:
                return self.roots.hold_unless(asyncio.ensure_future(ask(question)) if ask else None)
            if ask:
                return asyncio.ensure_future(ask(question))
        raise RpcError(jsonrpc.INTERNAL_ERROR, "No client can be told to be the one to ask.")

    def take_notification(self, method: str, params: Object, party: Party | None) -> None:
        if method == _LOG:
            self._take_log(params, party)
        elif method == "notifications/progress":
            # That of a task, whose request was answered when it began.
            for one in self.parties:
                if one.task_id and one.request_id == params.get("progressToken"):
                    one.take_progress(params)
        elif method == _LINK_DONE and (link_id := str(params.get("elicitationId"))) in self._links:
            # Once a session's call is over, this goes to that session's own stream.
            party, done = self._links.pop(link_id), {"elicitationId": link_id}
            party.tell(Outbound.UPDATE, done, partial(party.notify, _LINK_DONE))

    async def _outlasting(self, answer: asyncio.Future[Object], question: Object) -> Object:
        """If the call that was guessed ends first, the guess was wrong, and another is asked."""
        try:
            await asyncio.wait([answer])
        finally:
            answer.cancel()
        return (
            await self.take_question(question, None, None)
            if answer.cancelled()
            else answer.result()
        )

    def _take_log(self, params: Object, party: Party | None) -> None:
        level = params.get("level")
        if type(level) is not str or level not in levels.LEVELS:
            return
        params = {"data": None} | {key: value for key, value in params.items() if value is not None}
        strip_claims(params)
        params.get("_meta", {}).pop(RELATED_TASK, None)
        candidates = [party] if party else self._of_one_principal(list(self.parties))
        if candidates and not party and self._was_used_by_another(candidates[0]):
            return  # It may be the last word of a call that is over.
        if candidates:
            wanting = (
                one for one in reversed(candidates) if levels.admits(one.call.log_level, level)
            )
            if listener := next(wanting, None):
                self._log(params, listener.call.caller.principal, listener.notify, listener.call.id)
        elif self.is_private:
            for stream in self._streams():
                if levels.admits(stream.log_level(), level):
                    self._log(params, stream.caller.principal, stream.tell)

    def _log(
        self, params: Object, who: Principal, notify: Callable[[str, Object], None], call: str = ""
    ) -> None:
        """It has the server's labels, and not a tool's: any call can draw any message out."""
        recipient = Recipient(who, self._output.exposure("logs"), call)
        self._output.notify(Outbound.LOG, params, recipient, partial(notify, _LOG))

    def _following(self, task_id: object) -> Party | None:
        return next((one for one in self.parties if task_id and one.task_id == task_id), None)

    def _of_one_principal(self, parties: list[Party]) -> list[Party]:
        principals = {party.call.caller.principal for party in parties}
        if len(principals) != 1 or self._may_still_run_for_another(principals.pop()):
            return []
        return parties

    def _was_used_by_another(self, party: Party) -> bool:
        lately, principal = time.monotonic() - _LATELY, party.call.caller.principal
        return any(who != principal and at > lately for who, at in self._last_heard_for.items())

    def _likely_asker(self) -> Party | None:
        """A guess among one principal's calls, where there are several."""
        candidates = self._of_one_principal(
            [one for one in self.parties if isinstance(one, Conversation)]
        )
        if len(candidates) == 1 and len(self._asking_tools) < _MAX_TOOLS:
            self._asking_tools.add(_name_of(candidates[0]))
        now = asyncio.get_running_loop().time()
        return min(candidates, key=partial(self._unlikelihood, now), default=None)

    def _unlikelihood(self, now: float, party: Party) -> tuple[bool, bool, bool, float]:
        # Calls that came together ask in their order. Otherwise the latest to stir is asking.
        is_old = party.answered_at < now - _JUST_NOW
        order = -party.answered_at if is_old else party.answered_at
        return _name_of(party) not in self._asking_tools, party.is_being_asked, is_old, order


def _name_of(party: Party) -> str:
    return str(party.call.params.get("name"))
