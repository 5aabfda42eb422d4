"""Filters everything that a server says, on its way to a client.

`chain.py` has the filters in their order, `FILTERS`, and runs them. `message.py` has what a filter is given.
`server_output.py` filters a server's notifications, and taints their recipient.

- Results, errors, questions, notifications, definitions and instructions all pass the same chain.
- A filter that crashes withholds the message.
- A caller is tainted before it gets the text. Only pinned definitions pass without tainting.

CONTRIBUTING.md shows how to add a filter.
"""
