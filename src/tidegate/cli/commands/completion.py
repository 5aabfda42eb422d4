"""`tidegate completion`"""

from typing import Annotated, Literal

import typer
from typer._completion_classes import completion_init
from typer._completion_shared import get_completion_script

from tidegate.cli.terminal import show

# Typer answers a shell only after this, which it otherwise leaves to its own options.
completion_init()


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(help="Whose script to print.")]) -> None:
    """Print the script with which a shell completes commands, options and choices."""
    show(get_completion_script(prog_name="tidegate", complete_var="_TIDEGATE_COMPLETE", shell=shell))
