"""The `tidegate` command. Results go to stdout, and everything else to stderr."""

import gc
import sys
from typing import Annotated

import typer

from tidegate.cli.commands import (
    access,
    accounts,
    allowances,
    approvals,
    audit,
    block,
    call,
    chat,
    check,
    completion,
    connect,
    console,
    control,
    db,
    demo,
    disconnect,
    doctor,
    init,
    inspect,
    keys,
    labels,
    lock,
    login,
    people,
    pins,
    schema,
    serve,
    serve_on_demand,
    stdio,
    taint,
    tools,
)
from tidegate.cli.terminal import eprint, send_logs_to_stderr
from tidegate.core.errors import ERROR_PREFIX, UserError
from tidegate.core.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serve.serve, stdio.stdio, demo.demo, check.check, tools.tools, call.call):
    app.command()(command)
for operation in (control.status, control.logs, control.reload, control.stop, login.login):
    app.command()(operation)
for act in (access.access, block.block, block.unblock, lock.lock):
    app.command()(act)
app.command()(console.console)
app.command()(doctor.doctor)
app.command()(schema.schema)
app.command()(completion.completion)
app.command()(inspect.inspect)
for step in (init.init, connect.connect, disconnect.disconnect):
    app.command()(step)
app.command(hidden=True)(serve_on_demand.serve_on_demand)
app.command()(chat.chat)
app.add_typer(approvals.app, name="approvals")
app.add_typer(allowances.app, name="allowances")
app.add_typer(taint.app, name="taint")
app.add_typer(labels.app, name="labels")
app.add_typer(pins.app, name="pins")
app.add_typer(keys.app, name="keys")
app.add_typer(people.app, name="people")
app.add_typer(accounts.app, name="accounts")
app.add_typer(audit.app, name="audit")
app.add_typer(db.app, name="db")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tidegate {__version__}")
        raise typer.Exit


@app.callback()
def _tidegate(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An MCP gateway: every server behind one endpoint."""


def main() -> None:
    gc.set_threshold(20_000)  # Start-up makes many objects, and hardly any garbage.
    sys.setswitchinterval(0.0005)  # While a thread works, each step of a call waits this long.
    send_logs_to_stderr()
    try:
        app(prog_name="tidegate")
    except UserError as error:
        eprint(f"{ERROR_PREFIX}{error}", level="error")
        sys.exit(1)
    finally:
        gc.freeze()  # Spares the exit a search through all of them.
