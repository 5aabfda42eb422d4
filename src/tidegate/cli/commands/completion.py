"""`tidegate completion`: prints a shell's completion script."""

from typing import Annotated, Literal

from typer import Argument
from typer._completion_shared import get_completion_script

from tidegate.cli.terminal import show


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Argument(help="Whose script to print.")]) -> None:
    show(get_completion_script(prog_name="tidegate", complete_var="_TIDEGATE_COMPLETE", shell=shell))
