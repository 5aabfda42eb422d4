"""The words with which a hold ends a call. They always say how to go on."""

import shlex
from dataclasses import replace
from pathlib import Path

from tidegate.config.locations import is_usual_data_directory
from tidegate.core.call import Call
from tidegate.core.net.public_url import PublicUrl
from tidegate.core.principal import OWNER, person_of
from tidegate.core.verdict import ActionLink, Deny, Hold, Reason
from tidegate.security.approvals.gate import NO_WORKAROUND_ADVICE, WAIT_KIND
from tidegate.security.approvals.store import PAGE_PATH

_SERVERS_PATH = "/console/servers"


class HoldText:
    """Adds the page and the command at which a person can lift a hold. A gateway on stdio has no pages."""

    def __init__(self, public_url: PublicUrl, data_dir: Path) -> None:
        self._public_url, self._data_dir = public_url, data_dir

    def complete(self, call: Call, verdict: Deny) -> Deny:
        """Return the verdict with the way on, if a person can lift it."""
        if isinstance(verdict, Hold) and verdict.approval:
            return self._pending(call, verdict, verdict.approval)
        if verdict.reason is Reason.DEFINITION_CHANGED and call.subject:
            ways = self._ways(call, f"{_SERVERS_PATH}/{call.subject.server}", "pins")
            way_on = f"Ask the user to review the change: they can {ways}. Once it is accepted, make the call again."
        elif verdict.reason is Reason.TOO_MANY_APPROVALS:
            way_on = f"Ask the user to decide on those first: they can {self._ways(call, PAGE_PATH, 'approvals')}."
        elif verdict.reason is Reason.APPROVAL_DENIED:
            ways = self._ways(call, PAGE_PATH, "approvals list --all")
            way_on = f"If the user says that this was a mistake, they can {ways} to find it and take it back."
        else:
            return verdict
        return replace(verdict, advice=f"{verdict.advice} {way_on}")

    def _pending(self, call: Call, hold: Hold, approval_id: str) -> Hold:
        path, base = f"{PAGE_PATH}/{approval_id}", self._public_url.base
        ways = self._ways(call, path, f"approvals show {approval_id}")
        what, then = "The call was not made", "Once they have approved, make the identical call again"
        if call.continuation:
            what = "The answer to the server's question was not sent"
            then = "A new call brings a new answer, so they have to allow the tool, not just approve"
        advice = (
            f"{what}. It is held for approval, because {hold.advice}. Only the user can decide: "
            f"ask them to {ways}. {then}. {NO_WORKAROUND_ADVICE}"
        )
        # Some clients show this message and then drop the call, so it too says how to go on.
        message = f"A call is held for your approval, because {hold.advice}. To decide, {ways}."
        link = ActionLink(base + path, message, f"{WAIT_KIND} {approval_id}") if base else None
        return replace(hold, advice=advice, link=link)

    def _ways(self, call: Call, path: str, arguments: str) -> str:
        # Only the owner can run commands here, and nobody else is told of the gateway's folders.
        if person_of(call.caller.principal.user) == OWNER and not is_usual_data_directory(self._data_dir):
            arguments += f" --data {shlex.quote(str(self._data_dir))}"
        command = f"run `tidegate {arguments}`"
        return f"open {base}{path} or {command}" if (base := self._public_url.base) else command
