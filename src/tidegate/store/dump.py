"""A whole database as a stream of JSON values, which is the same for SQLite and PostgreSQL.

An object names a table and its columns, and the lists after it are that table's rows.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import Connection, DateTime, MetaData, Table, literal, select, text

from tidegate.store import tables
from tidegate.store.revision import REVISION

_BATCH_SIZE = 200
_SKIPPED_TABLES = ("alembic_version", "leases", "audit_inbox", "audit_writers", "audit_head")


def dump(connection: Connection) -> Iterator[Any]:
    """Yield every table, except those that only coordinate running processes."""
    for table in tables.metadata.sorted_tables:
        if table.name not in _SKIPPED_TABLES:
            yield {"table": table.name, "columns": table.columns.keys()}
            query = select(table).execution_options(yield_per=_BATCH_SIZE)
            for row in connection.execute(query):
                yield [_as_json(value) for value in row]


def non_empty_tables(connection: Connection) -> list[str]:
    """Name the tables that hold data, apart from those that merely starting a gateway fills."""
    return [
        table.name
        for table in tables.metadata.sorted_tables
        if table.name not in ("leases", "audit_head")
        and connection.scalar(select(literal(1)).select_from(table).limit(1))
    ]


def load(connection: Connection, revision: str, values: Iterable[Any]) -> int:
    """Load a dump made at `revision` into empty tables, migrate them, and return the number of rows."""
    from tidegate.store import migrations  # Alembic is slow to import.

    if revision != REVISION:
        tables.metadata.drop_all(connection)
        connection.execute(text("DROP TABLE alembic_version"))
        migrations.upgrade(connection, revision)
    (schema := MetaData()).reflect(connection)
    total, stream = 0, iter(values)
    header = next(stream, None)
    while header is not None:
        table, columns = schema.tables[header["table"]], header["columns"]
        next_header: list[Any] = []
        rows = _rows_until_header(stream, next_header)
        while batch := [dict(zip(columns, row, strict=True)) for row in islice(rows, _BATCH_SIZE)]:
            connection.execute(table.insert(), _parse_datetimes(table, batch))
            total += len(batch)
        header = next(iter(next_header), None)
    migrations.upgrade(connection)
    return total


def _rows_until_header(stream: Iterator[Any], next_header: list[Any]) -> Iterator[list[Any]]:
    for value in stream:
        if type(value) is not list:
            next_header.append(value)
            return
        yield value


def _as_json(value: Any) -> Any:
    return value.replace(tzinfo=None).isoformat() if isinstance(value, datetime) else value


def _parse_datetimes(table: Table, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for name in (column.name for column in table.columns if isinstance(column.type, DateTime)):
        for row in rows:
            row[name] = row[name] and datetime.fromisoformat(row[name])
    return rows
