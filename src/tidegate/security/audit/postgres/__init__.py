"""The audit on PostgreSQL."""
