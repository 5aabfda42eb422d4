"""What a terminal shows of a held call, and which key makes which choice."""

from functools import partial
from typing import NamedTuple, Self

from tidegate.admin.actions.approvals import decide_call
from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.pins_and_labels import confirm_read_only
from tidegate.auth.identity.grants import select_client_names
from tidegate.cli.terminal import format_time
from tidegate.core.text import escape_invisible, shorten
from tidegate.core.verdict import Reason
from tidegate.security.approvals.choices import (
    ALWAYS,
    DENY,
    HOUR,
    ONCE,
    ONLY_READS,
    Choice,
    choices_for,
    correction_for,
)
from tidegate.security.approvals.preview import Field, Preview, load_preview, preview_lines
from tidegate.security.approvals.store import Approval, ApprovalStore, HeldRequest
from tidegate.security.approvals.text_diff import Line, LineKind
from tidegate.security.approvals.visible_text import visible
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS

QUESTION = "Approve it?"

_WORDS = {ONCE: "yes", HOUR: "hour", ALWAYS: "always", DENY: "no", ONLY_READS: "reads"}
_MAX_APP_NAME = 40


class HoldPrompt(NamedTuple):
    """A held call, ready to be shown and decided on."""

    approval: Approval
    request: HeldRequest
    preview: Preview
    app: str

    @classmethod
    async def load(cls, admin: AdminContext, approval: Approval) -> Self:
        request = await ApprovalStore(admin.database, admin.secret).load_request(approval)
        # Whoever can open the data folder is the owner.
        preview, client = await load_preview(approval, request, may_read_files=True), approval.taint_key.client
        return cls(approval, request, preview, (await app_names(admin, {client}))[client])

    @property
    def choices(self) -> dict[str, Choice]:
        """The choices by word. A word's first letter is its key."""
        choices = [*choices_for(self.request), correction_for(self.approval)]
        return {_WORDS[choice.id]: choice for choice in choices if choice}

    def description(self, max_preview_lines: int | None = None) -> list[str]:
        """Say who asks, what would happen, why it is held, and what was read before."""
        approval, summary, preview = self.approval, self.approval.summary, self.preview
        if untrusted := [Line(LineKind.PLAIN, visible(place)) for place in self.request.untrusted]:
            preview = preview._replace(fields=[*preview.fields, Field("Not trusted", "", untrusted)])
        if summary.conversation:
            line = Line(LineKind.PLAIN, visible(summary.conversation))
            preview = preview._replace(fields=[*preview.fields, Field("In the conversation", "", [line])])
        lines = [
            f"Call {approval.id}, by {escape_invisible(approval.taint_key.person)} through {self.app}",
            *preview_lines(preview, max_preview_lines),
            "",
            f"Held because {HOLD_EXPLANATIONS[Reason(summary.reason)]}.",
            *filter(None, [escape_invisible(self.request.near_miss)]),
        ]
        if summary.sources or summary.is_always_tainted:
            where = f", in the conversation {summary.conversation!a}" if summary.conversation else ""
            lines += [f"Read before{where}:"]
            lines += ["  Whatever the app reads by itself, which the gateway does not see"] * summary.is_always_tainted
            for source in summary.sources:
                labels = ", ".join(source.labels)
                lines.append(f"  {escape_invisible(str(source))} ({labels}) at {format_time(source.time)}")
        return lines

    def menu(self) -> list[str]:
        return [f"  {word[0]}  {choice.label}" for word, choice in self.choices.items()]

    async def decide(self, admin: AdminContext, word: str) -> str:
        """Apply one of `choices`, and say what was done. Raises `UserError` if the call no longer waits."""
        choice = self.choices[word]
        if choice.id == ONLY_READS:
            await confirm_read_only(admin, self.approval)
        else:
            await decide_call(admin, self.approval, choice.id)
        return {ONCE: "Allowed once.", DENY: "Denied."}.get(choice.id, f"Allowed. {choice.label}.")


async def app_names(admin: AdminContext, clients: set[str]) -> dict[str, str]:
    """Return a printable name for each of these clients. One that has no name goes by its id."""
    names = await admin.read(partial(select_client_names, ids=clients))
    return {client: escape_invisible(shorten(names.get(client, client), _MAX_APP_NAME)) for client in clients}
