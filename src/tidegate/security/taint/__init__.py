"""Tracks taint: which untrusted, private or secret text each principal has read.

`tracker.py` writes taint and keeps it in memory for the flow guard. `store.py` has its model and its SQL.
A host's conversations are stored by `conversations.py` and `forgotten.py`, and cached by `conversation_cache.py`.

- Taint is in the database, and known to every replica, before the text is delivered.
- It belongs to a user and an app, not to a session. It only grows, until a person clears it.
- A host's conversation has what it has read itself, and what the host has read outside any conversation.
- No limit ever makes a tainted conversation clean.
"""
