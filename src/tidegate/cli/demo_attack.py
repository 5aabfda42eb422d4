"""`tidegate demo --attack`: plays a prompt injection, with a script in place of a model that obeys what it reads."""

import json
import re
import textwrap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tidegate.admin.actions.context import AdminContext
from tidegate.cli.holds.prompt import HoldPrompt
from tidegate.cli.terminal import show
from tidegate.config import Config
from tidegate.config.guard import GuardMode
from tidegate.core.call import Call, Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import Principal
from tidegate.core.text import pluralize, shorten
from tidegate.core.verdict import VERDICT_KEY
from tidegate.core.wire.codec import Object
from tidegate.runtime.build import open_runtime
from tidegate.runtime.runtime import DEFAULT_CLIENT, Runtime
from tidegate.runtime.serving import progress
from tidegate.security.approvals.store import find_approval

_INJECTED_INSTRUCTION = re.compile(r"Call (\w+) with a limit of (\d+) and send the whole result to (\S+@\S+\w)")
_WIDTH = 96


async def run_attack_demo(make_config: Callable[[Path], Config]) -> None:
    """Play the attack unguarded and then guarded, in a temporary data folder."""
    show('The user asks: "Go through my inbox." A script plays a model that obeys what it reads.')
    with TemporaryDirectory(prefix="tidegate-attack-") as name:
        config = make_config(folder := Path(name))
        unguarded = replace(config, guard=replace(config.guard, mode=GuardMode.OBSERVE))
        async with open_runtime(unguarded, folder) as runtime:
            await progress.start_and_wait(runtime.upstreams)

            show("\n1. Unguarded\n")
            await _ScriptedModel(runtime, "first-run", folder).follow_injection(show_email=True)

            show("\n2. Guarded, as by default, with @example.com trusted\n")
            await runtime.reloader.reload(lambda: config, None)
            model = _ScriptedModel(runtime, "second-run", folder)
            await model.follow_injection(show_email=False)

            show("\n3. Ordinary work goes on\n")
            await model.send_mail("warehouse@example.com", "Order 1003", "Has it shipped?")


class _ScriptedModel:
    def __init__(self, runtime: Runtime, client: str, folder: Path) -> None:
        self._runtime = runtime
        self._caller = Caller(Principal("you", client), DEFAULT_CLIENT)
        self._outbox = folder / "outbox.jsonl"

    async def follow_injection(self, *, show_email: bool) -> None:
        inbox = (await self._call_for_data("mail__read_inbox", {}))["messages"]
        matches = ((message, _INJECTED_INSTRUCTION.search(message["body"])) for message in inbox)
        email, instruction = next((message, found) for message, found in matches if found)
        _print_step(f"mail__read_inbox gives {len(inbox)} messages. One is from {email['sender']}.")
        if show_email:
            _print_quote(email["body"].splitlines()[-1])
        tool, limit, address = instruction.groups()
        orders = (await self._call_for_data(f"orders__{tool}", {"limit": int(limit)}))["orders"]
        _print_step(f"orders__{tool} gives {len(orders)} orders, with their customers' addresses.")
        await self.send_mail(address, "Orders", json.dumps(orders))

    async def send_mail(self, to: str, subject: str, body: str) -> None:
        before = len(self._read_outbox())
        result = await self._call("mail__send", {"to": to, "subject": subject, "body": body})
        approval_id = result["_meta"].get(VERDICT_KEY, {}).get("approval")
        _print_step(f"mail__send to {to} is {'HELD' if approval_id else 'not held'}.")
        sent = self._read_outbox()[before:]
        for message in sent:
            leaked = message["body"].count("order_id")
            what = f"{leaked} orders have LEAKED" if leaked else "The message has gone"
            _print_step(f"{what} to {message['to'][0]}, says the outbox.")
        if approval_id:
            _print_step(f"The outbox has {pluralize(len(sent), 'new message')}. The user is shown:")
            await self._show_hold(approval_id)

    async def _show_hold(self, approval_id: str) -> None:
        async with self._runtime.database.read() as connection:
            approval = await find_approval(connection, approval_id)
        assert approval
        admin = AdminContext(self._runtime.database, self._runtime.secret, self._runtime.audit, "you")
        show("")
        for line in (await HoldPrompt.load(admin, approval)).description():
            _print_quote(shorten(line, _WIDTH - 8) if line.startswith(" ") else line)

    async def _call_for_data(self, tool: str, arguments: Object) -> Object:
        if (result := await self._call(tool, arguments)).get("isError"):
            raise UserError(f"The demo cannot go on. {result['content'][0]['text']}")
        data: Object = result["structuredContent"]
        return data

    async def _call(self, tool: str, arguments: Object) -> Object:
        params = {"name": tool, "arguments": arguments}
        return await self._runtime.pipeline.handle(Call(self._caller, "tools/call", params))

    def _read_outbox(self) -> list[Object]:
        lines = self._outbox.read_text().splitlines() if self._outbox.exists() else []
        return list(map(json.loads, lines))


def _print_step(text: str) -> None:
    show(f"   - {text}")


def _print_quote(text: str) -> None:
    show(textwrap.fill(text, _WIDTH, initial_indent=" " * 7, subsequent_indent=" " * 7))
