"""Diagnostics find what is wrong and say how to fix it.

`doctor/` checks a whole setup, `inspector/` talks to one server directly, and `lint/` checks definitions and messages.

Invariants:

- Every finding is an `Advice`, with a stable code that scripts may rely on.
- Nothing here is on the path of a call through the gateway.
"""
