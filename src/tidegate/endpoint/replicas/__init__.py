"""Lets several replicas or workers serve one MCP endpoint, so that any of them can take any request.

Each class here extends its namesake for a single gateway. A session is rebuilt wherever it is needed, from its
encrypted id and its state in SQL. A request is forwarded only for what lives in another replica's memory: a task, a
suspended call, a session's stream, or the processes and upstream sessions at a session's home (`affinity.py`).

Invariants:
- A call that another replica may have received is never run again here.
- A session has one home at a time, and is told of each server whose state a change of home has lost.
- Topics, verbs and payloads stay as they are, since old and new versions meet during an upgrade.
"""
