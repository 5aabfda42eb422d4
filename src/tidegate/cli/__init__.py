"""The `tidegate` command. Each subcommand parses its arguments, calls a lower layer, and prints the result.

`commands/` has the table of commands and their modules. `options.py` has the arguments that they share, `terminal.py`
prints results, and `admin.py` runs an administrative action.

- Results go to stdout, and everything else to stderr. Others' text cannot act on the terminal.
- A `UserError` ends a command with its message and status 1, and no traceback.
- Commands, flags, exit statuses and `--json` fields are public.
- A command imports only its own module. `stdio --client` starts for every window of every app, so it must stay light.
"""

import gc
import sys
from typing import Annotated

from typer import Exit, Option, Typer
from typer._completion_classes import completion_init

from tidegate.cli.commands import LazyGroup
from tidegate.core.errors import ERROR_PREFIX, UserError
from tidegate.core.version import __version__
from tidegate.runtime.serving.logs import eprint, send_logs_to_stderr

app = Typer(
    cls=LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
completion_init()  # Typer answers a shell only after this, which `add_completion=False` leaves out.


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tidegate {__version__}")
        raise Exit


@app.callback()
def _tidegate(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An MCP gateway: every server behind one endpoint."""


def main() -> None:
    gc.set_threshold(20_000)  # Collect rarely: start-up makes many objects, and hardly any garbage.
    sys.setswitchinterval(0.0005)  # While another thread holds the GIL, each step of a call waits this long.
    send_logs_to_stderr()
    try:
        app(prog_name="tidegate")
    except UserError as error:
        eprint(f"{ERROR_PREFIX}{error}", level="error")
        sys.exit(1)
    finally:
        gc.freeze()  # Skips a pointless collection at exit.
