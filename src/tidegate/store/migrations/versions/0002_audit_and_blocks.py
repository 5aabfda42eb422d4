"""Keep the audit, its checkpoints, and blocks."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "audit",
        sa.Column("seq", number, nullable=False, autoincrement=False),
        sa.Column("time", sa.String, nullable=False),
        sa.Column("event", sa.String, nullable=False),
        sa.Column("call_id", sa.String),
        sa.Column("user", sa.String),
        sa.Column("client", sa.String),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("server", sa.String),
        sa.Column("tool", sa.String),
        sa.Column("outcome", sa.String),
        sa.Column("detail", sa.String, nullable=False),
        sa.Column("hash", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_audit"),
    )
    op.create_table(
        "audit_checkpoints",
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("hash", sa.String, nullable=False),
        sa.Column("time", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("signature", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("kind", "seq", name="pk_audit_checkpoints"),
    )
    op.create_table(
        "blocks",
        sa.Column("target", sa.String, nullable=False),
        sa.Column("reason", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("target", name="pk_blocks"),
    )
