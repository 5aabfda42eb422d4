"""Runs the user's own npm or uv, with the environment that the server's command would have."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from tidegate.config.addresses import Command
from tidegate.config.runners import Option
from tidegate.config.secrets import find_secrets
from tidegate.core.platform.processes import run_to_completion
from tidegate.core.text import printable, redact, shorten
from tidegate.upstream.process.environment import environment_for

_MAX_ERROR_CHARS = 300
_MISMATCH = re.compile("EINTEGRITY|Hash mismatch")
_BUILD_BLOCKED = re.compile("spawn /dev/null|no usable wheels")
_NOISE = re.compile(
    r"^npm (warn|notice).*|^npm (error|ERR!)( A complete log.*)?|^(Using|Resolved|Downloading) .*", re.MULTILINE
)
_CREDENTIALS = re.compile(r"(?<=//)[^/\s]*@")


class PackageError(Exception):
    """Resolving or installing failed. The message is a clause that gives the cause."""


class HashMismatch(PackageError):
    """A downloaded archive does not match its integrity hash."""


def find_manager(name: str, command: Command) -> str:
    """Find `npm` or `uv`, preferring the one beside the command's `npx` or `uvx`."""
    path = environment_for(command).get("PATH")
    beside = Path(shutil.which(command.program, path=path) or "/").parent
    if found := shutil.which(beside / name) or shutil.which(name, path=path):
        return str(found)
    raise PackageError(f"the command `{name}` was not found on PATH")


def to_flags(options: Iterable[Option]) -> list[str]:
    return [flag if value is None else f"{flag}={value}" for flag, value in options]


async def run_manager(argv: list[str], command: Command, *, cwd: Path | None, stdin: str = "") -> str:
    """Run a package manager and return its stdout. On failure, raise `PackageError` with its redacted stderr."""
    name = Path(argv[0]).name
    try:
        status, output, errors = await run_to_completion(argv, environment_for(command), cwd, stdin.encode())
    except OSError as error:
        raise PackageError(f"`{name}` did not start: {error.strerror}") from None
    if status == 0:
        return output.decode(errors="replace")
    message = _NOISE.sub("", errors.decode(errors="replace"))
    if _MISMATCH.search(message):
        raise HashMismatch("an archive does not match its hash")
    if command.sandbox and _BUILD_BLOCKED.search(message):
        raise PackageError(
            "it or a dependency must be built, which would run its code outside the sandbox. "
            "Install it yourself, and run it directly"
        )
    message = redact(_CREDENTIALS.sub("", message), find_secrets(command, ()))
    message = shorten(" ".join(message.split()), _MAX_ERROR_CHARS)
    raise PackageError(f'{name} says "{printable(message)}"')
