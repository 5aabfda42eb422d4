"""The audit on SQLite. Each process appends to the chain itself, with `SqliteAuditWriter` of `audit/writer.py`."""
