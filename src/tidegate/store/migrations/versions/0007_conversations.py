"""Keep hosts' conversations, and which of a principal's taint came from outside them."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("taints", sa.Column("outside", sa.JSON(none_as_null=True)))
    op.create_table(
        "conversations",
        *(sa.Column(name, sa.String, nullable=False) for name in ("person", "client", "id")),
        sa.Column("marks", sa.JSON, nullable=False),
        sa.Column("is_tainted", sa.Boolean, nullable=False),
        sa.Column("typed", sa.String, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("person", "client", "id", name="pk_conversations"),
    )
    op.create_index("ix_conversations_version", "conversations", ["version"])
    op.create_index("ix_conversations_person", "conversations", ["person", "client", "version"])
    op.create_table(
        "forgotten_conversations",
        *(sa.Column(name, sa.String, nullable=False) for name in ("person", "client")),
        sa.Column("shard", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("bits", sa.String, nullable=False),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("person", "client", "shard", name="pk_forgotten_conversations"),
    )
