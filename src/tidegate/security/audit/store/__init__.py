"""The audit log's SQL, for SQLite and for PostgreSQL."""
