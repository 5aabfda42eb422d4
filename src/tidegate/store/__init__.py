"""The state that outlives a process: the SQL schema and migrations, the two databases, encryption and backups.

The tables are all here, and the queries live with the feature that uses them. `backends.py` opens SQLite or PostgreSQL,
`sync.py` keeps in-memory caches in step with it, and `cluster/` holds what replicas share outside SQL.

- A plain call reads caches, never the database.
- Write transactions run one at a time, across all processes.
- Once an urgent write returns, no process serves a call from a cache that is older than the write.
- Tokens are stored as digests, and other secrets are sealed under a key derived from the gateway's secret.
- Key-derivation labels, such as "ticket 1", are part of the stored format. Changing one loses what it sealed.
"""
