"""A SCIM 2.0 server, through which a company's directory manages the gateway's users and groups.

`routes.py` lists the paths, and `store.py` applies a change. Calls read the result from `identity/directory.py`.

Invariants:
- Deactivating, renaming or deleting a user ends their access in the same transaction.
- An unknown attribute is dropped, not refused, so that it cannot block a deactivation.
- Long scans and patches yield to the event loop, so that calls are not held up.
"""
