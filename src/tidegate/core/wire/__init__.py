"""MCP's messages: JSON, JSON-RPC, server-sent events, and the differences between the protocol's revisions.

- Nothing here does I/O.
- Messages stay plain dicts, so a field that the gateway does not know is relayed unchanged.
- Inside the gateway, every message has the 2026-07-28 shape. The functions here convert at the edges.
"""
