"""`tidegate audit`"""

import typer

from tidegate.cli.commands.audit import chain, records

app = typer.Typer(help="List, follow, export and verify the audit.", invoke_without_command=True)
app.callback()(records.list_)
app.command("list")(records.list_)
for command in (records.export, chain.verify, chain.checkpoint, chain.prune):
    app.command()(command)
