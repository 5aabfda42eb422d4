"""Tracks taint: which untrusted, private or secret text each principal has read.

`tracker.py` writes taint and keeps it in memory for the flow guard. `store.py` has its model and its SQL.

- Taint is in the database, and known to every replica, before the text is delivered.
- It belongs to a user and an app, not to a session. It only grows, until a person clears it.
"""
