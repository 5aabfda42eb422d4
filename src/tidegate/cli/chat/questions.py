"""Asks the person the questions that servers send during a call: forms, links and sampling requests."""

from urllib.parse import urlsplit

from tidegate.api.handlers import Question
from tidegate.api.results import block_text
from tidegate.cli.chat.forms import prompt_form
from tidegate.cli.chat.provider import ModelClient, ModelError
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.core.hosts import is_http_url
from tidegate.core.text import escape_invisible, printable
from tidegate.core.value_display import quoted_lines
from tidegate.core.wire.codec import Object
from tidegate.core.wire.questions import blocks_in

_MAX_SAMPLING_TOKENS = 4096


class QuestionPrompter:
    """The handlers for servers' questions. They ask one question at a time."""

    def __init__(self, terminal: ChatTerminal, model_client: ModelClient) -> None:
        self._terminal = terminal
        self._model_client = model_client

    async def on_form(self, question: Question) -> Object | None:
        async with self._terminal.exclusive_prompt():
            self._print_request(question, "asks you", {"message": question.params.get("message", "")})
            return await prompt_form(self._terminal, question.params["requestedSchema"])

    async def on_link(self, question: Question) -> bool:
        """Show a link, and ask whether to go on. The person opens it: the chat never fetches it."""
        url = question.params["url"]
        async with self._terminal.exclusive_prompt():
            shown = {"message": question.params["message"], "link": url}
            self._print_request(question, "asks you to open a link", shown)
            if not is_http_url(url):
                self._terminal.print_lines("That is no web address, so it was declined.")
                return False
            host = urlsplit(url).hostname or ""
            if not host.isascii() or "xn--" in host:
                self._terminal.print_lines("Take care: its host has letters that can pass for others.")
            prompt = f"It leads to {escape_invisible(host)}. Open it in your browser. Go on?"
            return await self._terminal.choose(prompt, "yes") == "yes"

    async def on_sampling(self, question: Question) -> Object | None:
        """Ask the model for the server, if the person agrees. The model gets neither the history nor any tool."""
        params, terminal = question.params, self._terminal
        messages, requested = _to_chat_messages(params), params.get("maxTokens")
        limit = (
            min(requested, _MAX_SAMPLING_TOKENS) if type(requested) is int and requested > 0 else _MAX_SAMPLING_TOKENS
        )
        async with terminal.exclusive_prompt():
            shown = [{message["role"]: message["content"]} for message in messages]
            self._print_request(question, f"wants up to {limit:,} tokens from the model", *shown)
            if await terminal.choose("Ask the model, and give the server its answer?", "yes") == "no":
                return None
            try:
                reply = await self._model_client.complete(messages, [], max_tokens=limit)
            except ModelError as error:
                terminal.print_lines(str(error))
                return None
            terminal.print_lines(*quoted_lines({"answer": reply.text}))
        return {
            "role": "assistant",
            "content": {"type": "text", "text": reply.text},
            "model": self._model_client.endpoint.model,
            "stopReason": "maxTokens" if reply.finish_reason == "length" else "endTurn",
        }

    def _print_request(self, question: Question, action: str, *parts: Object) -> None:
        who = f"The server of {printable(question.name)}" if question.name else "A server"
        self._terminal.print_lines("", f"{who} {action}:", *(line for part in parts for line in quoted_lines(part)))


def _to_chat_messages(params: Object) -> list[Object]:
    system = params.get("systemPrompt")
    messages = [{"role": "system", "content": str(system)}] if system else []
    return messages + [{"role": role, "content": text} for role, text in map(role_and_text, params["messages"])]


def role_and_text(message: Object) -> tuple[str, str]:
    """Return the role and the text of an MCP message. The role is never `system`, whatever the server sent."""
    role = "assistant" if message.get("role") == "assistant" else "user"
    return role, "\n".join(map(block_text, blocks_in(message)))
