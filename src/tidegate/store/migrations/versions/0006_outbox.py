"""Keep the notifications and webhook events of held calls until they are delivered."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "outbox",
        sa.Column("target", sa.String, nullable=False),
        sa.Column("approval_id", sa.String, nullable=False),
        sa.Column("base_url", sa.String, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Float, nullable=False),
        sa.Column("leased_until", sa.Float, nullable=False),
        sa.Column("sent_at", sa.Float),
        sa.Column("expires_at", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("target", "approval_id", name="pk_outbox"),
    )
    op.create_index("ix_outbox_expires_at", "outbox", ["expires_at"])
