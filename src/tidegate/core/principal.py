"""Who is calling.

Recognising an AI app by its name.

An app reads pages and files with tools of its own, which the gateway never sees. So it counts as
having read untrusted text from its first call.

When two names of a user or group are the same.
"""

import re
from functools import lru_cache
from typing import NamedTuple

MAX_NAME_LENGTH = 256


def fold_case(name: str) -> str:
    """In lower case, but not where that would turn a look-alike, such as the Kelvin sign, to k."""
    return name.lower() if name.isascii() else "".join(map(_fold_letter, name))


fold_user = lru_cache(maxsize=4096)(fold_case)
"""The same for an authenticated user, whose name comes with every call."""


def is_valid_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()


@lru_cache(maxsize=4096)
def _fold_letter(letter: str) -> str:
    return letter.lower() if letter.lower().upper() == letter else letter


def normalize_spaces(name: str) -> str:
    """With plain spaces for the no-break ones that pasted names have, and none at its ends."""
    return name.replace("\xa0", " ").replace("\u202f", " ").strip()


_APP_NAME = re.compile(
    r"(?<![a-z])(?:claude|anthropic|local.agent.mode|chatgpt|openai.mcp|codex|gemini|antigravity"
    r"|cursor|vs.?code|vscodium|visual.studio|code...oss|copilot|windsurf|devin|zed|opencode"
    r"|cline|roo.?code|kilo.?code|goose|continue|amp.mcp|crush|kiro|q.dev|factory.cli|qwen|trae"
    r"|jetbrains|junie|augment|warp|raycast|librechat|lobehub|cherry.?studio|lm.?studio|mistral"
    r"|jan.streamable)(?![a-z])",
    re.IGNORECASE,
)
_MAX_APP_NAME_LENGTH = 200


def is_app_name(name: object) -> bool:
    """Whether a client's or key's name is a known app's. It may only ever tighten a rule."""
    return type(name) is str and _has_app_name(name[:_MAX_APP_NAME_LENGTH])


@lru_cache(maxsize=256)
def _has_app_name(name: str) -> bool:
    return _APP_NAME.search(name) is not None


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
