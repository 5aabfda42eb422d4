"""`tidegate audit`"""

import csv
import heapq
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tidegate.audit.records import FIELDS, Record, as_object, from_line
from tidegate.cli import options
from tidegate.cli.administering import Desk, administer
from tidegate.cli.operating import administrator
from tidegate.cli.terminal import counted, say, show, show_json, show_json_line, show_table
from tidegate.config.units import duration
from tidegate.core.clock import timestamp
from tidegate.core.errors import UserError
from tidegate.core.text import printable, shortened

if TYPE_CHECKING:
    from tidegate.store.ledger import Ledger

app = typer.Typer(help="List, follow, export and verify the audit.", invoke_without_command=True)

Exact = Annotated[str | None, typer.Option(help="Only records with this value.")]
Tool = Annotated[str | None, typer.Option(help="Only this SERVER__TOOL. It may hold *.")]
Moment = Annotated[
    str | None, typer.Option(help="A time in UTC like 2026-12-01, or an age like 2h.")
]

_LOOKS_LIKE_A_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


@app.callback()
@app.command("list")
def list_(
    context: typer.Context,
    user: Exact = None,
    client: Exact = None,
    server: Exact = None,
    tool: Tool = None,
    event: Exact = None,
    outcome: Exact = None,
    call: Exact = None,
    since: Moment = None,
    until: Moment = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="The newest so many.")] = 50,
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
    wanted = _conditions(exact | {"call_id": call}, tool, since, until)
    with _ledger(options.data_folder(config_file, data)) as ledger:
        records = list(ledger.records(wanted, limit))
        if as_json and not follow:
            show_json([as_object(record) for record in records])
            return
        seen, heading = 0, [("SEQ", "TIME", "EVENT", "USER", "WHAT", "OUTCOME", "DETAIL")]
        while True:
            for record in records if as_json else ():
                show_json_line(as_object(record))
            if not as_json:
                show_table([*heading, *map(_row, records)])
            if not follow:
                return
            seen, heading = records[-1][0] if records else seen or ledger.newest(), []
            time.sleep(0.25)
            records = list(ledger.records([*wanted, ("seq > ?", seen)]))


@app.command()
def export(
    form: Annotated[Literal["jsonl", "json", "csv"], typer.Option("--format")] = "jsonl",
    as_csv: Annotated[bool, typer.Option("--csv", help="The same as --format csv.")] = False,
    user: Exact = None,
    server: Exact = None,
    tool: Tool = None,
    since: Moment = None,
    until: Moment = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Write every record to stdout, as JSON lines or as CSV."""
    wanted = _conditions({"user": user, "server": server}, tool, since, until)
    with _ledger(options.data_folder(config_file, data)) as ledger:
        if as_csv or form == "csv":
            writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
            writer.writerow(FIELDS)
            writer.writerows(map(_cell, record) for record in ledger.records(wanted))
        else:
            for record in ledger.records(wanted):
                show_json_line(as_object(record))


@app.command()
def verify(
    file: Annotated[
        Path | None, typer.Argument(help="A whole export. Default: the database.")
    ] = None,
    checkpoints: Annotated[
        list[Path] | None,
        typer.Option("--checkpoints", "--checkpoint", help="Ones kept elsewhere."),
    ] = None,
    keys: Annotated[list[str] | None, typer.Option("--key", help="A public key to trust.")] = None,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Check the chain and its checkpoints. Names the first record that is not as it was written."""
    from tidegate.audit import verifying
    from tidegate.audit.checkpoints import HEAD_FILE, Checkpoint, Signer, read_checkpoints
    from tidegate.store.secret import load_secret

    folder = None if file and keys else options.data_folder(config_file, data)
    trusted = frozenset(
        [*(keys or ()), *([Signer(load_secret(folder)).public_key] if folder else ())]
    )
    kept = list(checkpoints or ())
    if folder and not file and (folder / HEAD_FILE).exists():
        kept.append(folder / HEAD_FILE)
    try:
        outside = sorted(
            (one for path in kept for one in read_checkpoints(path)), key=lambda one: one.seq
        )
        reached = [one for one in outside if one.kind == "reached"]
        if file:
            pruned = next((one for one in reversed(outside) if one.kind == "pruned"), None)
            verified = verifying.verify(_exported(file), pruned, reached, trusted)
        else:
            assert folder
            with _ledger(folder) as ledger, ledger.transaction(writes=False):
                starts = [Checkpoint(*row) for row in ledger.checkpoints("pruned")]
                stored = (Checkpoint(*row) for row in ledger.checkpoints("reached"))
                merged = heapq.merge(stored, reached, key=lambda one: one.seq)
                verified = verifying.verify(
                    ledger.records(), starts[-1] if starts else None, merged, trusted
                )
    except verifying.Broken as broken:
        raise UserError(f"The audit does not verify. {broken}") from None
    except (OSError, ValueError) as error:
        raise UserError(f"A file cannot be read: {error}.") from None
    span = f", {verified.first} to {verified.last}" if verified.count else ""
    records = counted(verified.count, "record")
    show(f"The audit verifies: {records}{span}, signed up to {verified.signed_up_to}.")


@app.command()
def checkpoint(config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Print signed checkpoints of where the chain now begins and ends, to keep elsewhere."""
    for signed in administer(
        options.data_folder(config_file, data), lambda desk: desk.keeper.checkpoints()
    ):
        show_json_line(signed)


@app.command()
def prune(
    before: Annotated[
        str, typer.Option("--before", "--older-than", help="A time, or an age like 90d.")
    ],
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Remove old records. The rest still verify."""
    moment = _moment(before)

    async def pruning(desk: Desk) -> int:
        return await desk.keeper.prune(moment, administrator())

    say(
        f"Removed {counted(administer(options.data_folder(config_file, data), pruning), 'record')}."
    )


@contextmanager
def _ledger(folder: Path) -> Iterator["Ledger"]:
    from tidegate.store.database import FILE_NAME
    from tidegate.store.ledger import Ledger

    if not (folder / FILE_NAME).exists():
        raise UserError(f"There is no audit in {folder}. Name the gateway's config, or its --data.")
    with closing(Ledger(folder / FILE_NAME, waits=True)) as ledger:
        yield ledger


def _exported(file: Path) -> Iterator[Record]:
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield from_line(line.removeprefix(b"\xef\xbb\xbf"))
            except ValueError as error:
                raise ValueError(f"line {number} of {file} is no record ({error})") from None


def _conditions(
    exact: dict[str, str | None], tool: str | None, since: str | None, until: str | None
) -> list[tuple[str, Any]]:
    wanted = [(f'"{column}" = ? COLLATE NOCASE', value) for column, value in exact.items() if value]
    if tool:
        wanted.append(("tool GLOB ?", re.sub(r"[\[?]", r"[\g<0>]", tool)))
    times = (("time >= ?", since), ("time < ?", until))
    return wanted + [(condition, _moment(text)) for condition, text in times if text]


def _moment(text: str) -> str:
    if not text.isdigit() and (age := duration(text)):
        return timestamp(max(time.time() - age, 0))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            "Give a time like 2026-12-01 or 2026-12-01T09:30, or an age like 2h."
        ) from None
    return timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _row(record: Record) -> list[str]:
    shown = dict(zip(FIELDS, record, strict=True))
    cells = [
        shown["seq"],
        shown["time"],
        shown["event"],
        shown["user"],
        shown["tool"] or shown["action"],
    ]
    return [shortened(str(cell or ""), 100) for cell in (*cells, shown["outcome"], shown["detail"])]


def _cell(value: object) -> str:
    """A spreadsheet would run what begins like a formula."""
    text = "" if value is None else str(value)
    return "'" * bool(_LOOKS_LIKE_A_FORMULA.match(text)) + printable(text)
