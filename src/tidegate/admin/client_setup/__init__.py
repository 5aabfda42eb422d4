"""Imports the servers of AI apps into tidegate.yaml, and points those apps at one shared gateway.

This is the logic of `tidegate init`, `connect` and `disconnect`. A client here is an app such as Cursor, listed in
`registry`. A connected client launches the bridge in `autostart`, which starts the gateway on demand.

Invariants:

- Each change is planned first, so that it can be shown before anything is written.
- A client's file is backed up before it is edited, and every edit is recorded so that it can be undone.
- An entry leaves a client's file only if the config has that server.
- Keys and backups stay in the data folder, never in or beside a client's file.
"""
