"""Who is calling."""

from typing import NamedTuple


class Principal(NamedTuple):
    """A user working through one app. The app is told by its credential, never by its own word."""

    user: str
    client: str
    groups: frozenset[str] = frozenset()

    @property
    def tags(self) -> set[str]:
        """The ways in which a rule can name it. Only a client's id has a case."""
        groups = (f"group:{group.lower()}" for group in self.groups)
        return {"*", f"user:{self.user.lower()}", f"client:{self.client}", *groups}


LOCAL = Principal(user="local", client="local")
"""Whoever reaches the gateway over stdio, from its command line, or under `--no-auth`."""
