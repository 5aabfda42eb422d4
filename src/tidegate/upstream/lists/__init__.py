"""A server's lists and resources, kept in memory and up to date.

`fetcher` keeps one list of one instance current, and `list_cache` remembers what a fresh instance lists.
`subscriptions` and `change_stream` learn of changes, and `resource_cache` keeps what `resources/read` returned.

Invariants:

- A list is pinned before it is served.
- No slow server makes a caller wait for long: the last known list is served instead.
- After a gap in a server's notifications, everything counts as changed.
"""
