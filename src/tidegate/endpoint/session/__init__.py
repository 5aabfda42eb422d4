"""Serves clients of the four revisions that open a session with `initialize`.

`session.py` has the sessions and their store, and `channel.py` the messages that go back to a client.

Invariants:
- The pipeline's `input_required` rounds never reach such a client. They become requests to it, within one call.
- Every result is downgraded to the session's revision.
"""
