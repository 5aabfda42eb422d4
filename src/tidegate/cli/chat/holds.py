"""Asks the person about held calls. No text from the model or a server counts as a decision."""

from tidegate.admin.actions.context import AdminContext
from tidegate.api.results import Result
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.cli.holds.prompt import QUESTION, HoldPrompt
from tidegate.config.guard import ApprovalAction
from tidegate.core.errors import UserError
from tidegate.core.platform.descriptors import discard_typed_input
from tidegate.core.text import escape_invisible, printable
from tidegate.core.value_display import quoted_lines
from tidegate.runtime.runtime import Runtime
from tidegate.security.approvals.store import Approval, find_approval


class TerminalApprover:
    """Takes decisions at the terminal, when the gateway runs in the chat's process.

    The person has access to the data folder, and so has the same authority as with `tidegate approvals`.
    """

    def __init__(self, terminal: ChatTerminal, runtime: Runtime, user: str) -> None:
        self._terminal = terminal
        self._admin = AdminContext(runtime.database, runtime.secret, runtime.audit, user)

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
        prompt = await HoldPrompt.load(self._admin, approval)
        self._terminal.print_lines("", "A call is held.", *prompt.description(), "")
        discard_typed_input()  # Again, as a preview can take a while.
        self._terminal.print_lines(*prompt.menu())
        words = [word for word in prompt.choices if word != "no"]
        is_trust = "always" in words and ApprovalAction.TRUST in prompt.choices["always"].actions
        word = await self._terminal.choose(QUESTION, *words, synonyms={"trust": "always"} if is_trust else {})
        self._terminal.print_lines(await prompt.decide(self._admin, word))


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
