"""`tidegate audit list` and `export`"""

import csv
import re
import sys
import time
from typing import Annotated, Literal

import typer

from tidegate.cli import options
from tidegate.cli.commands.audit.selection import build_filters, open_audit_store
from tidegate.cli.terminal import show_json, show_json_line, show_table
from tidegate.core.text import printable, shorten
from tidegate.security.audit.records import FIELDS, AuditRecord, as_object

ExactFilter = Annotated[str | None, typer.Option(help="Only records with this value.")]
ToolFilter = Annotated[str | None, typer.Option(help="Only this SERVER__TOOL. It may hold *.")]
TimeFilter = Annotated[str | None, typer.Option(help="A time in UTC like 2026-12-01, or an age like 2h.")]

_FORMULA_PREFIX = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def list_(
    context: typer.Context,
    user: ExactFilter = None,
    client: ExactFilter = None,
    server: ExactFilter = None,
    tool: ToolFilter = None,
    event: ExactFilter = None,
    outcome: ExactFilter = None,
    call: ExactFilter = None,
    since: TimeFilter = None,
    until: TimeFilter = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=0, max=10**9, help="The newest so many.")
    ] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as records come.")] = False,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """List the newest records."""
    if context.invoked_subcommand:
        # What is given before a subcommand is meant for it.
        given = {key: value for key, value in context.params.items() if value}
        context.default_map = {context.invoked_subcommand: given}
        return
    exact = {"user": user, "client": client, "server": server, "event": event, "outcome": outcome}
    filters = build_filters(exact | {"call_id": call}, tool, since, until)
    with open_audit_store(options.storage(config_file, data)) as audit_store:
        records = list(audit_store.records(filters, limit))
        if as_json and not follow:
            show_json([as_object(record) for record in records])
            return
        last_seq, heading = 0, [("SEQ", "TIME", "EVENT", "USER", "WHAT", "OUTCOME", "DETAIL")]
        while True:
            for record in records if as_json else ():
                show_json_line(as_object(record))
            if not as_json:
                show_table([*heading, *map(_table_row, records)])
            if not follow:
                return
            last_seq, heading = (records[-1][0] if records else last_seq or audit_store.last_seq(), [])
            time.sleep(0.25)
            records = list(audit_store.records([*filters, ("seq > ?", last_seq)]))


def export(
    form: Annotated[Literal["jsonl", "json", "csv"], typer.Option("--format")] = "jsonl",
    as_csv: Annotated[bool, typer.Option("--csv", help="The same as --format csv.")] = False,
    user: ExactFilter = None,
    client: ExactFilter = None,
    server: ExactFilter = None,
    tool: ToolFilter = None,
    event: ExactFilter = None,
    outcome: ExactFilter = None,
    call: ExactFilter = None,
    since: TimeFilter = None,
    until: TimeFilter = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Write every record to stdout, as JSON lines or as CSV."""
    exact = {"user": user, "client": client, "server": server, "event": event, "outcome": outcome}
    filters = build_filters(exact | {"call_id": call}, tool, since, until)
    with open_audit_store(options.storage(config_file, data)) as audit_store:
        if as_csv or form == "csv":
            writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
            writer.writerow(FIELDS)
            writer.writerows(map(_csv_cell, record) for record in audit_store.records(filters))
        else:
            for record in audit_store.records(filters):
                show_json_line(as_object(record))


def _table_row(record: AuditRecord) -> list[str]:
    values = dict(zip(FIELDS, record, strict=True))
    cells = [values["seq"], values["time"], values["event"], values["user"], values["tool"] or values["action"]]
    return [shorten(str(cell or ""), 100) for cell in (*cells, values["outcome"], values["detail"])]


def _csv_cell(value: object) -> str:
    """A spreadsheet would run what begins like a formula."""
    text = "" if value is None else str(value)
    return "'" * bool(_FORMULA_PREFIX.match(text)) + printable(text)
