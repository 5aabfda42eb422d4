"""Serves clients of the 2026-07-28 revision, which have no session.

Invariants:
- Each request brings its own revision and capabilities, in `_meta`.
- A call's state between rounds travels with the client, encrypted, as `requestState`.
- A cacheable result is always marked private, since it depends on who asks.
"""
