"""Who is calling."""

from typing import NamedTuple


class Principal(NamedTuple):
    """A user working through one app. The app is told by its credential, never by its own word."""

    user: str
    client: str
    groups: frozenset[str] = frozenset()


LOCAL = Principal(user="local", client="local")
"""Whoever reaches the gateway over stdio, from its command line, or under `--no-auth`."""
