"""The types and small helpers that every layer shares: a call, its principal, labels and verdicts.

`wire/` has MCP's messages, `net/` has HTTP, and `platform/` has what is specific to POSIX. Nothing here imports from
the rest of Tidegate.
"""
