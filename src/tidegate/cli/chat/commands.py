"""The chat's slash commands, such as `/tools` and `/attach`."""

import shlex
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from tidegate.api.host import Host, create_host
from tidegate.api.results import block_text
from tidegate.cli.chat.conversation import ChatConversation
from tidegate.cli.chat.questions import role_and_text
from tidegate.cli.chat.terminal import ChatTerminal
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize, printable, shorten
from tidegate.core.wire.codec import Object

_HELP = """\
/tools [QUERY]            List the tools, or search them
/resources                List the resources
/attach URI               Send a resource with your next message. Its number or name will do
/prompts                  List the prompts
/prompt NAME [KEY=VALUE]  Send a prompt. It asks for what is missing
/retry                    Go on after an error, Ctrl-C or the last step
/clear                    Start a new conversation
/quit                     Leave, as Ctrl-D does
End a line with \\ to go on in the next. Begin a message with // for one slash."""
_MAX_LISTED = 200


@dataclass(eq=False)
class SlashCommands:
    """Handles what the person types. A command's method returns true if the model should answer next."""

    conversation: ChatConversation
    terminal: ChatTerminal
    is_remote: bool
    _attached: list[str] = field(default_factory=list, init=False)
    """The text of the resources to send with the next message."""

    @property
    def host(self) -> Host:
        return create_host(self.conversation.toolbox.client)

    async def handle_line(self, line: str) -> bool:
        """Run a command, or add a message to the conversation. Returns whether the model should answer next."""
        if not line.startswith("/") or line.startswith("//"):
            self.conversation.vouch_for(line.removeprefix("/"))
            self._add_messages([("user", line.removeprefix("/"))])
            return True
        name, *rest = line.split(maxsplit=1)
        commands: dict[str, Callable[[str], Awaitable[bool | None]]] = {
            "/help": self._help,
            "/tools": self._tools,
            "/resources": self._resources,
            "/attach": self._attach,
            "/prompts": self._prompts,
            "/prompt": self._prompt,
            "/retry": self._retry,
            "/clear": self._clear,
        }
        if name not in commands:
            raise UserError(f"There is no command {shorten(name, 40)}. /help lists them.")
        return bool(await commands[name]("".join(rest)))

    def _add_messages(self, messages: list[tuple[str, str]]) -> None:
        for role, text in [*(("user", attachment) for attachment in self._attached), *messages]:
            self.conversation.add(role, text)
        self._attached.clear()

    async def _help(self, _: str) -> None:
        self.terminal.print_lines(_HELP)

    async def _tools(self, query: str) -> None:
        tools = await (self.host.search(query, limit=10) if query else self.host.list_tools())
        self._print_list("tool", ((tool["name"], tool) for tool in tools))

    async def _resources(self, _: str) -> None:
        fixed, templates = await self.host.list_resources(), await self.host.list_resource_templates()
        rows = [(f"{number}. {resource['uri']}", resource) for number, resource in enumerate(fixed, 1)]
        self._print_list("resource", rows + [(resource["uriTemplate"], resource) for resource in templates])

    async def _attach(self, reference: str) -> None:
        if not reference:
            raise UserError("Say which: /attach URI. /resources lists them.")
        if ":" in reference:
            self.conversation.vouch_for(reference)
        listed = [] if ":" in reference else await self.host.list_resources()
        uris = [resource["uri"] for n, resource in enumerate(listed, 1) if reference in (str(n), resource["name"])]
        if len(uris) > 1:
            raise UserError("Several resources have that name. Give the URI.")
        contents = await self.host.read_resource(uri := uris[0] if uris else reference)
        if not any("text" in resource for resource in contents):
            raise UserError("That resource holds no text, and only text can be attached.")
        text = "\n".join(block_text({"type": "resource", "resource": resource}) for resource in contents)
        self._attached.append(text)
        size = pluralize(len(text), "character")
        self.terminal.print_lines(f"Attached {printable(uri)} to your next message: {size}.")

    async def _prompts(self, _: str) -> None:
        prompts = await self.host.list_prompts()
        self._print_list("prompt", ((_prompt_usage(prompt), prompt) for prompt in prompts))

    async def _prompt(self, line: str) -> bool:
        try:
            name, *pairs = shlex.split(line)
        except ValueError:
            raise UserError('Type it like: /prompt NAME KEY="a value". /prompts lists them.') from None
        prompt = next((listed for listed in await self.host.list_prompts() if listed["name"] == name), None)
        if prompt is None:
            raise UserError(f"There is no prompt {shorten(name, 100)}. /prompts lists them.")
        declared = {argument["name"]: argument for argument in prompt.get("arguments", ())}
        arguments = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
        if arguments.keys() - declared.keys() or not all("=" in pair for pair in pairs):
            raise UserError(f"Type it like: /prompt {printable(_prompt_usage(prompt))}")
        for key in [key for key in declared if declared[key].get("required") and key not in arguments]:
            if (value := await self.terminal.read_line(f"  {printable(key)}: ")) is None:
                return False
            arguments[key] = value
        for value in arguments.values():
            self.conversation.vouch_for(value)
        messages = list(map(role_and_text, await self.host.get_prompt(name, arguments)))
        for role, text in messages:
            self.terminal.print_lines(f"  {role}: {printable(shorten(' '.join(text.split()), 500))}")
        self._add_messages(messages)
        return self.conversation.awaits_answer

    async def _retry(self, _: str) -> bool:
        if not self.conversation.awaits_answer:
            raise UserError("No message is waiting for an answer.")
        return True

    async def _clear(self, _: str) -> None:
        self.conversation.restart()
        self._attached.clear()
        catch = " Its taint stays, unless the gateway's `guard.hosts` lists your key." * self.is_remote
        self.terminal.print_lines(f"The conversation is forgotten.{catch}")

    def _print_list(self, noun: str, rows: Iterable[tuple[str, Object]]) -> None:
        lines = []
        for name, item in rows:
            about = " ".join(str(item.get("description") or item.get("title") or "").split())
            lines.append(printable(f"{name}  {shorten(about, 80)}".rstrip()))
        shown = f", of which the first {_MAX_LISTED} are shown" * (len(lines) > _MAX_LISTED)
        self.terminal.print_lines(*lines[:_MAX_LISTED], f"{pluralize(len(lines), noun)}{shown}.")


def _prompt_usage(prompt: Object) -> str:
    arguments = prompt.get("arguments", ())
    words = (f"{item['name']}=…" if item.get("required") else f"[{item['name']}=…]" for item in arguments)
    return " ".join([prompt["name"], *words])
