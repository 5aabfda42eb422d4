"""Keep OAuth clients and grants, the directory, and upstream accounts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "versions",
        sa.Column("id", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("last", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_versions"),
    )
    op.create_table(
        "tickets",
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("person", sa.String, index=True),
        sa.Column("sealed", sa.String, nullable=False),
        sa.Column("is_spent", sa.Boolean, nullable=False),
        sa.Column("expires_at", sa.Float, nullable=False, index=True),
        sa.PrimaryKeyConstraint("digest", name="pk_tickets"),
    )
    op.create_table(
        "wrapped_keys",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("purpose", sa.String, nullable=False),
        sa.Column("sealed", sa.String, nullable=False),
        sa.Column("retired_at", sa.Float),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_wrapped_keys"),
    )
    op.create_table(
        "oauth_clients",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("redirect_uris", sa.JSON, nullable=False),
        sa.Column("secret_digest", sa.String),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.Column("used_at", sa.Float),
        sa.PrimaryKeyConstraint("id", name="pk_oauth_clients"),
    )
    op.create_table(
        "oauth_grants",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("person", sa.String, nullable=False, index=True),
        sa.Column("user_name", sa.String, nullable=False),
        sa.Column("group_names", sa.JSON, nullable=False),
        sa.Column("client", sa.String, nullable=False),
        sa.Column("redirect_uri", sa.String),
        sa.Column("vouched_by", sa.String, nullable=False),
        sa.Column("endpoint", sa.String, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.Column("rotated_at", sa.Float, nullable=False),
        sa.Column("expires_at", sa.Float, nullable=False),
        sa.Column("revoked_in", sa.BigInteger, index=True),
        sa.Column("regrouped_in", sa.BigInteger, index=True),
        sa.PrimaryKeyConstraint("id", name="pk_oauth_grants"),
    )
    op.create_table(
        "identities",
        sa.Column("issuer", sa.String, nullable=False),
        sa.Column("person", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False, index=True),
        sa.Column("group_names", sa.JSON, nullable=False),
        sa.Column("seen_at", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("issuer", "person", name="pk_identities"),
    )
    op.create_table(
        "accounts",
        sa.Column("person", sa.String, nullable=False),
        sa.Column("server", sa.String, nullable=False),
        sa.Column("sealed", sa.String),
        sa.Column("key_id", sa.String),
        sa.Column("leased_until", sa.Float, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.PrimaryKeyConstraint("person", "server", name="pk_accounts"),
    )
    op.create_table(
        "scim_resources",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False, index=True),
        sa.Column("external_id", sa.String, index=True),
        sa.Column("document", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_scim_resources"),
    )
    op.create_table(
        "scim_members",
        sa.Column("group_id", sa.String, nullable=False),
        sa.Column("member_id", sa.String, nullable=False, index=True),
        sa.PrimaryKeyConstraint("group_id", "member_id", name="pk_scim_members"),
    )
    op.create_table(
        "directory_names",
        sa.Column("name", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("holder", sa.String, nullable=False, index=True),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.PrimaryKeyConstraint("name", "kind", "holder", name="pk_directory_names"),
    )
