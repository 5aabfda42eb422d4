"""The schema as it is today, in types that SQLite and PostgreSQL share."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    DateTime,
    Dialect,
    Integer,
    MetaData,
    String,
    Table,
    TypeDecorator,
)

REVISION = "0002"
"""The newest migration, repeated here so that a current database opens without Alembic."""


class Moment(TypeDecorator[datetime]):
    """An aware time, kept as UTC because SQLite forgets the zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


# Constraints are named because a later migration cannot alter a nameless one on SQLite.
metadata = MetaData(
    naming_convention={"pk": "pk_%(table_name)s", "uq": "uq_%(table_name)s_%(column_0_name)s"}
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", String, primary_key=True),
    Column("digest", String, nullable=False, unique=True),
    Column("name", String),
    Column("user_name", String, nullable=False),
    Column("group_names", JSON, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
)

# Times are text here: a record's hash covers them exactly as they were written.
audit = Table(
    "audit",
    metadata,
    Column(
        "seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("time", String, nullable=False),
    Column("event", String, nullable=False),
    Column("call_id", String),
    Column("user", String),
    Column("client", String),
    Column("action", String, nullable=False),
    Column("server", String),
    Column("tool", String),
    Column("outcome", String),
    Column("detail", String, nullable=False),
    Column("hash", String, nullable=False),
)

audit_checkpoints = Table(
    "audit_checkpoints",
    metadata,
    Column("kind", String, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("hash", String, nullable=False),
    Column("time", String, nullable=False),
    Column("key", String, nullable=False),
    Column("signature", String, nullable=False),
)

blocks = Table(
    "blocks",
    metadata,
    Column("target", String, primary_key=True),
    Column("reason", String),
    Column("created_at", Moment, nullable=False),
)
