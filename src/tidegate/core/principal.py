"""Who is calling."""

from typing import NamedTuple

from tidegate.core.names import fold_case


class Principal(NamedTuple):
    """A user working through one app. The app is told by its credential, never by its own word."""

    user: str
    client: str
    groups: frozenset[str] = frozenset()

    @property
    def tags(self) -> set[str]:
        """The ways in which a rule can name it. Only a client's id has a case."""
        groups = (f"group:{fold_case(group)}" for group in self.groups)
        return {"*", f"user:{fold_case(self.user)}", f"client:{self.client}", *groups}


LOCAL = Principal(user="local", client="local")
"""Whoever reaches the gateway over stdio, from its command line, or under `--no-auth`."""
OWNER = "owner"
"""The user of a first run's key, and of the links that the command line makes."""
RESERVED_USERS = (OWNER, LOCAL.user)
"""Names that no provider or directory can give out."""


def person_of(user: str) -> str:
    """Whose accounts a user has. On a laptop, stdio and HTTP are one person."""
    return OWNER if user == LOCAL.user else fold_case(user)
