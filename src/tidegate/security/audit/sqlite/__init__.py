"""The audit on SQLite."""
