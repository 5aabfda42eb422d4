"""Asking before a file of the user's is changed."""

import sys
from typing import Annotated

import typer

from tidegate.core.errors import UserError

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Make the changes without asking.")]


def confirm(question: str, yes: bool) -> bool:
    if not yes and not sys.stdin.isatty():
        raise UserError("There is no terminal to ask at. Give --yes to make this change.")
    return yes or typer.confirm(question, default=True, err=True)
