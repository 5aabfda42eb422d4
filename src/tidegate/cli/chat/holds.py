"""Asks the person about held calls. No text from the model or a server counts as a decision."""

from collections.abc import Callable

from tidegate.admin.actions.approvals import approve_call, deny_call
from tidegate.admin.actions.context import AdminContext
from tidegate.api.results import Result
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.config.guard import ApprovalAction
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible, printable
from tidegate.core.value_display import quoted_lines
from tidegate.runtime.runtime import Runtime
from tidegate.security.approvals import decisions
from tidegate.security.approvals.store import Approval, HeldRequest, find_approval

DescribeHold = Callable[[Approval, HeldRequest], list[str]]


class TerminalApprover:
    """Takes decisions at the terminal, when the gateway runs in the chat's process.

    The person has access to the data folder, and so has the same authority as with `tidegate approvals`.
    """

    def __init__(self, terminal: ChatTerminal, runtime: Runtime, user: str, describe_hold: DescribeHold) -> None:
        self._terminal = terminal
        self._admin = AdminContext(runtime.database, runtime.secret, runtime.audit, user)
        self._approvals = runtime.approvals
        self._describe_hold = describe_hold

    async def on_hold(self, held: Result) -> bool:
        """Ask the person to decide. Returns whether to send the call again."""
        if not (approval_id := (held.verdict or {}).get("approval")):
            return False  # The hold is for a changed definition, which only `tidegate pins` can accept.
        async with self._terminal.exclusive_prompt():
            try:
                async with self._admin.database.read() as connection:
                    approval = await find_approval(connection, approval_id)
                if approval and approval.is_open:
                    await self._prompt_for_decision(approval)
            except UserError as error:
                self._terminal.print_lines(str(error))
                return False
        return True  # Also after a denial: the call is sent again, and the gateway's refusal informs the model.

    async def _prompt_for_decision(self, approval: Approval) -> None:
        request = await self._approvals.load_request(approval)
        self._terminal.print_lines("", "A call is held.", *self._describe_hold(approval, request), "")
        if ApprovalAction.TRUST in decisions.available_actions(approval, request):
            question = "Approve it? `t` also trusts these destinations from now on."
            choice = await self._terminal.choose(question, "yes", "trust")
        else:
            choice = await self._terminal.choose("Approve it?", "yes")
        if choice == "no":
            await deny_call(self._admin, approval)
        else:
            await approve_call(self._admin, approval, decisions.ApprovalOptions(trust_destinations=choice == "trust"))


class BrowserApprover:
    """Sends the person to a remote gateway's approval page. The chat has only an agent's key, which cannot approve."""

    def __init__(self, terminal: ChatTerminal) -> None:
        self._terminal = terminal

    async def on_hold(self, held: Result) -> bool:
        """Show the call and its link. Returns whether the person says that they have decided."""
        verdict = held.verdict or {}
        if "approval" not in verdict or "url" not in verdict:
            return False
        async with self._terminal.exclusive_prompt():
            heading = f"{escape_invisible(held.name)} ({printable(str(verdict.get('reason')))})"
            lines = ["", "A call is held.", heading, "", "What would be sent:", *quoted_lines(held.arguments)]
            self._terminal.print_lines(*lines, "", f"Approve or deny it at {printable(str(verdict['url']))}")
            return await self._terminal.choose("Have you decided there?", "yes") == "yes"
