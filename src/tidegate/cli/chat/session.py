"""Runs a chat from start to end, either interactively or for a single prompt."""

import asyncio
import hmac
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tidegate.api.client import GatewayClient
from tidegate.api.errors import TidegateError
from tidegate.api.handlers import Handlers, Progress
from tidegate.api.results import Result
from tidegate.api.toolbox import Toolbox
from tidegate.cli.chat.commands import SlashCommands
from tidegate.cli.chat.conversation import ChatConversation
from tidegate.cli.chat.holds import BrowserApprover, TerminalApprover
from tidegate.cli.chat.provider import ModelClient, ModelEndpoint
from tidegate.cli.chat.questions import QuestionPrompter
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.core import clock
from tidegate.core.errors import UserError
from tidegate.core.platform.signals import on_interrupt
from tidegate.core.text import pluralize, printable, shorten
from tidegate.core.wire.codec import Object, encode

_PROGRESS_INTERVAL = 1.0


@dataclass(eq=False)
class ChatSession:
    """One run of `tidegate chat`.

    With a `prompt` there is nobody to ask, so servers cannot ask questions and held calls stay held.
    """

    endpoint: ModelEndpoint
    prompt: str | None
    roots: Sequence[Path]
    use_search: bool | None
    max_steps: int
    is_piped: bool
    """Whether the prompt came from stdin. Nobody can tell who wrote that, so it is in no conversation."""
    remote_key: str | None
    """The key for a running gateway, or None where the gateway runs in this process."""

    def __post_init__(self) -> None:
        self.terminal = ChatTerminal()
        self._model_client = ModelClient(self.endpoint, self.terminal.print_status)
        display, prompter = CallDisplay(self.terminal), QuestionPrompter(self.terminal, self._model_client)
        self.handlers = Handlers(
            on_call=display.on_call, on_progress=display.on_progress, on_result=display.on_result, roots=self.roots
        )
        if self.prompt is None:
            self.handlers = replace(
                self.handlers, on_sampling=prompter.on_sampling, on_form=prompter.on_form, on_link=prompter.on_link
            )

    async def run(self, client: GatewayClient, approver: TerminalApprover | BrowserApprover) -> str | None:
        """Run the chat. Returns the answer to the single prompt, or None after an interactive chat."""
        toolbox, is_interactive = Toolbox(client), self.prompt is None
        conversation = ChatConversation(
            self._model_client, toolbox, self.terminal, self.use_search, self.max_steps, stream_output=is_interactive
        )
        try:
            if self.prompt is not None:
                if not self.is_piped:
                    conversation.restart(self._id_for_prompt(self.prompt))
                    conversation.vouch_for(self.prompt)
                conversation.add("user", self.prompt)
                return await self._answer(conversation)
            client.handlers = replace(client.handlers, on_hold=approver.on_hold)
            conversation.restart()
            commands = SlashCommands(conversation, self.terminal, is_remote=self.remote_key is not None)
            await self._run_repl(conversation, commands)
            return None
        finally:
            self.terminal.end_line()
            await self._model_client.close()

    def _id_for_prompt(self, prompt: str) -> str | None:
        """A running gateway keeps an approval for its conversation, so the same prompt must name the same one again."""
        if self.remote_key is None:
            return None
        return hmac.digest(self.remote_key.encode(errors="replace"), prompt.encode(), "sha256")[:12].hex()

    async def _run_repl(self, conversation: ChatConversation, commands: SlashCommands) -> None:
        tools = await conversation.tools()
        tools_summary = "a search of the tools" if conversation.use_search else pluralize(len(tools), "tool")
        model = self.endpoint.model
        self.terminal.print_lines(f"{model}, with {tools_summary}. /help lists the commands, and Ctrl-D leaves.")
        repl_task, keep_going = asyncio.current_task(), True
        assert repl_task
        while keep_going:
            turn = asyncio.create_task(self._run_turn(conversation, commands))
            # A second Ctrl-C must not interrupt the cleanup that the first one started.
            on_interrupt(partial(_cancel_once, turn))
            try:
                keep_going = await turn
            except asyncio.CancelledError:
                if repl_task.cancelling():
                    raise
                self.terminal.print_lines("Cancelled. Ctrl-D leaves.")
            except (UserError, TidegateError) as error:
                retry_hint = " /retry goes on from here." * conversation.awaits_answer
                self.terminal.print_lines(f"error: {error}{retry_hint}")

    async def _run_turn(self, conversation: ChatConversation, commands: SlashCommands) -> bool:
        """Read one message or command, and act on it. Returns whether the chat continues."""
        lines: list[str] = []
        while not lines or lines[-1].endswith("\\"):
            if (line := await self.terminal.read_line(". " if lines else "> ")) is None:
                return False
            lines.append(line)
        typed = "\n".join(line.removesuffix("\\") for line in lines).strip()
        if typed in ("/quit", "/exit"):
            return False
        if typed and await commands.handle_line(typed):
            await self._answer(conversation)
        return True

    async def _answer(self, conversation: ChatConversation) -> str:
        """Have the model answer, and print how many tokens that took."""
        usage = self._model_client.usage
        before = replace(usage)
        try:
            answer = await conversation.answer()
        finally:
            if usage != before:
                sent, received = usage.sent - before.sent, usage.received - before.received
                total = usage.sent + usage.received
                self.terminal.print_lines(f"[tokens: {sent:,} in, {received:,} out; {total:,} in all]")
        if usage == before:
            self.terminal.print_lines("[tokens: not reported]")
        return answer


def _cancel_once(turn: asyncio.Task[bool]) -> None:
    if not turn.cancelling():
        turn.cancel()


class CallDisplay:
    """The handlers that print status lines. Progress is shown at most once a second for each tool."""

    def __init__(self, terminal: ChatTerminal) -> None:
        self._terminal = terminal
        self._next_progress_at: dict[str, float] = {}

    def on_call(self, name: str, arguments: Object) -> None:
        self._next_progress_at.pop(name, None)
        self._terminal.print_status(f"-> {_one_line(name, 100)} {_one_line(encode(arguments).decode(), 200)}")

    def on_progress(self, progress: Progress) -> None:
        if (now := clock.monotonic()) >= self._next_progress_at.get(progress.name, 0):
            self._next_progress_at[progress.name] = now + _PROGRESS_INTERVAL
            done = f"{progress.progress:g}" + (f"/{progress.total:g}" if progress.total else "")
            name, message = _one_line(progress.name, 100), _one_line(progress.message or "", 100)
            self._terminal.print_status(f"   {name} {done} {message}")

    def on_result(self, result: Result) -> None:
        outcome = "held" if result.is_held else "failed" if result.is_error else "ok"
        duration = f"{result.seconds:.1f} s" if result.seconds >= 1 else f"{result.seconds * 1000:.0f} ms"
        reason = f": {_one_line(result.text, 600 if result.verdict else 200)}" if result.is_error else ""
        self._terminal.print_status(f"<- {_one_line(result.name, 100)} {outcome} in {duration}{reason}")


def _one_line(text: str, limit: int) -> str:
    return printable(shorten(text.replace("\n", " "), limit))
