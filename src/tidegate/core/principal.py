"""Who is calling: a user and an app, and how their names are compared."""

import re
from functools import lru_cache
from typing import NamedTuple

MAX_NAME_LENGTH = 256

_APP_NAME = re.compile(
    r"(?<![a-z])(?:claude|anthropic|local.agent.mode|chatgpt|openai.mcp|codex|gemini|antigravity"
    r"|cursor|vs.?code|vscodium|visual.studio|code...oss|copilot|windsurf|devin|zed|opencode"
    r"|cline|roo(?:.?code)?|kilo.?code|goose|continue|amp.mcp|crush|kiro|q.dev|factory.cli|qwen|trae"
    r"|jetbrains|junie|augment|warp|raycast|librechat|lobehub|cherry.?studio|lm.?studio|mistral"
    r"|jan.streamable)(?![a-z])",
    re.IGNORECASE,
)
_MAX_APP_NAME_LENGTH = 200


class Principal(NamedTuple):
    """A user working through one app. The app is identified by its credential, never by what it says of itself."""

    user: str
    client: str
    groups: frozenset[str] = frozenset()

    @property
    def tags(self) -> set[str]:
        """The names by which a rule can refer to the principal. Only a client's id is case-sensitive."""
        groups = (f"group:{fold_case(group)}" for group in self.groups)
        return {"*", f"user:{fold_case(self.user)}", f"client:{self.client}", *groups}


LOCAL = Principal(user="local", client="local")
"""Whoever reaches the gateway over stdio, from its command line, or under `--no-auth`."""
OWNER = "owner"
"""The user of a first run's key, and of the links that the command line makes."""
RESERVED_USERS = (OWNER, LOCAL.user)
"""Names that no provider or directory can give out."""


def person_of(user: str) -> str:
    """Return the person whose accounts and allowances a user has. On a laptop, stdio and HTTP are one person."""
    return OWNER if user == LOCAL.user else fold_case(user)


def fold_case(name: str) -> str:
    """Lower-case a user's or group's name.

    A look-alike, such as the Kelvin sign, is left as it is, since it would otherwise become an ASCII letter.
    """
    return name.lower() if name.isascii() else "".join(map(_fold_letter, name))


fold_user = lru_cache(maxsize=4096)(fold_case)
"""`fold_case` with a cache, for an authenticated user, whose name comes with every call."""


def is_valid_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()


def normalize_spaces(name: str) -> str:
    """Replace the no-break spaces that pasted names have with plain ones, and strip the ends."""
    return name.replace("\xa0", " ").replace("\u202f", " ").strip()


def is_app_name(name: object) -> bool:
    """Whether a client's or key's name is that of a known AI app. This may only ever tighten a rule.

    An app reads pages and files with tools of its own, which the gateway never sees. So it counts as having read
    untrusted text from its first call.
    """
    return type(name) is str and _APP_NAME.search(name[:_MAX_APP_NAME_LENGTH]) is not None


@lru_cache(maxsize=4096)
def _fold_letter(letter: str) -> str:
    return letter.lower() if letter.lower().upper() == letter else letter
