"""The one path that every request takes, whichever endpoint and revision it came by.

`pipeline.py` has the stages of a call: route, guard, record, forward, filter and taint. A call keeps its state in one
`CallContext`, and its config in the `Snapshot` that was in force when it began.

- There is no way round the stages, and no flag that skips one. Built-in tools and the calls of a batch pass them too.
- Nothing here asks which revision a client or a server speaks.
- A call is in the audit log before it is sent, and a caller is tainted before it gets the text.
- A guard that crashes denies the call. A call that may have run is never sent again.
"""
