"""`tidegate chat`: reads the options, and connects a session of `cli/chat/` to a local or a remote gateway."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tidegate.api.errors import TidegateError
from tidegate.api.local import open_local, wait_until_ready
from tidegate.api.remote import open_remote
from tidegate.cli import options
from tidegate.cli.chat.holds import BrowserApprover, TerminalApprover
from tidegate.cli.terminal import show
from tidegate.config import Config, data_directory
from tidegate.core.errors import UserError
from tidegate.runtime.serving import logs, progress, signals
from tidegate.runtime.serving.control_socket import os_user

if TYPE_CHECKING:
    from tidegate.cli.chat.session import ChatSession


def chat(
    prompt: Annotated[str | None, Argument(help="Answer this and exit. Piped stdin does the same.")] = None,
    model: Annotated[str, Option(envvar="OPENAI_MODEL", help="The model's name.")] = "",
    base_url: Annotated[str, Option(envvar="OPENAI_BASE_URL", help="Its API. The key is OPENAI_API_KEY.")] = "",
    url: Annotated[str | None, Option(help="Use the running gateway at this URL, with TIDEGATE_KEY.")] = None,
    roots: Annotated[
        list[Path] | None,
        Option("--root", metavar="DIR", exists=True, file_okay=False, help="A folder to offer servers."),
    ] = None,
    search: Annotated[bool | None, Option(help="Keep the tools behind a search. Default: if they are many.")] = None,
    max_steps: Annotated[int, Option(metavar="N", min=1, help="The model's replies to one message.")] = 20,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    if url and (config_file or data):
        raise UserError("Give --config and --data, or --url, but not both.")
    if not find_spec("openai"):
        raise UserError("`chat` needs an extra. Install tidegate[chat].")
    # Imported late: these two need the optional extra.
    from tidegate.cli.chat.provider import ModelEndpoint
    from tidegate.cli.chat.session import ChatSession

    endpoint = ModelEndpoint.from_options(base_url, model, os.environ.get("OPENAI_API_KEY", ""))
    logs.register_secrets([endpoint.key])
    target = url or options.read_usable_config(None, config_file)
    is_piped, remote_key = prompt in (None, "-"), os.environ.get("TIDEGATE_KEY", "") if url else None
    session = ChatSession(endpoint, _read_prompt(prompt), roots or [], search, max_steps, is_piped, remote_key)
    try:
        answer = signals.run_async(_run_chat(session, target, data))
    except TidegateError as error:
        raise UserError(str(error)) from None
    if answer is not None:
        show(answer)


def _read_prompt(prompt: str | None) -> str | None:
    """Return the single prompt to answer, or None for an interactive chat."""
    if prompt is None and sys.stdin and sys.stdin.isatty():
        return None
    raw = sys.stdin.buffer.read() if sys.stdin and prompt in (None, "-") else os.fsencode(prompt or "")
    if not (text := raw.decode(errors="replace").strip()):
        raise UserError("The prompt is empty. Give one as an argument or on stdin, or use a terminal.")
    return text


async def _run_chat(session: "ChatSession", target: str | Config, data: Path | None) -> str | None:
    if isinstance(target, str):
        async with open_remote(target, None, session.handlers) as client:
            return await session.run(client, BrowserApprover(session.terminal))
    folder = data_directory(data, target.path)
    async with open_local(target, folder, session.handlers, progress.report_problems, is_chat=True) as (
        client,
        runtime,
    ):
        await progress.wait_for_servers(runtime.upstreams)
        await wait_until_ready(runtime)
        return await session.run(client, TerminalApprover(session.terminal, runtime, os_user()))
