"""The variables that a command names and used to inherit from its client."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath

from tidegate.config.addresses import Command, Remote
from tidegate.config.dialects.entries import expects_shell_script
from tidegate.upstream.process.environment import INHERITED_VARIABLES

_CONTAINER_RUNTIMES = {"docker", "podman", "nerdctl"}
_SCRIPT_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)")
_SHELL_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "IFS", "_")


def inherited_variables(command: Command | Remote) -> dict[str, str]:
    """As `env` entries. Only what is set here: to many programs, empty is not the same as unset."""
    if isinstance(command, Remote):
        return {}
    names = os.environ.keys() & _referenced_variables([command.program, *command.args])
    return {name: f"${{{name}:-}}" for name in sorted(names - {*INHERITED_VARIABLES, *_SHELL_VARIABLES, *command.env})}


def _referenced_variables(words: list[str]) -> Iterator[str]:
    is_container = PurePath(words[0]).name in _CONTAINER_RUNTIMES
    for index, (before, word) in enumerate(pairwise(words), 1):
        if is_container and (before in ("-e", "--env") or word.startswith("--env=")):
            yield word.removeprefix("--env=")
        elif expects_shell_script(words[:index]):
            yield from _SCRIPT_VARIABLE.findall(word)
