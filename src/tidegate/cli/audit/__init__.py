"""`tidegate audit`"""

import typer

from tidegate.cli.audit import chain, reading

app = typer.Typer(help="List, follow, export and verify the audit.", invoke_without_command=True)
app.callback()(reading.list_)
app.command("list")(reading.list_)
for command in (reading.export, chain.verify, chain.checkpoint, chain.prune):
    app.command()(command)
