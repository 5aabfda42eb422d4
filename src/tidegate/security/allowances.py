"""Allowances: what a person has permitted for their later calls, so that those are not held.

An allowance trusts a destination, or allows a tool or server. The latter may be limited to paths below a folder, or to
fixed values of arguments.
"""

import os
import re
import secrets
from collections.abc import Collection, Set
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.core import clock
from tidegate.core.call import Subject
from tidegate.core.errors import UserError
from tidegate.core.paths import MAX_PATH_LENGTH, PathResolver, paths_in
from tidegate.core.principal import Principal, person_of
from tidegate.core.verdict import Reason
from tidegate.core.wire.codec import Object, canonical
from tidegate.store.sync import next_version
from tidegate.store.tables import allowances

MAX_PER_PERSON = 1_000
NO_ALLOWANCE_REASONS = (Reason.APPROVAL_REQUIRED, Reason.CREDENTIAL_IN_ARGUMENTS)
"""The holds that no allowance lifts."""


# Some server expands or decodes each of these.
_UNSAFE_CHARACTERS = re.compile(r"[\\$`*?{}]|%[0-9a-f]{2}|[^\S ]|[\x00-\x1f]", re.IGNORECASE)
# A `HEAD` makes a repository of any folder. The others configure a gateway or an agent, or hooks.
_CODE_RUNNING_FILE = re.compile(
    r"head|(?:tidegate|lefthook.*)\.ya?ml|.*tidegate\.lock|mcp\.json|(?:agents|claude|gemini)\.md"
)


class AllowanceTerms(NamedTuple):
    """What an allowance permits: either a destination, or calls to a server within some limits."""

    destination: str | None = None
    server: str | None = None
    subject: str | None = None
    """The one tool that is allowed, or None for any of the server's."""
    folder: str | None = None
    values: dict[str, list[str]] | None = None
    """By argument: the digest of the one value that it may have, and that value as it is shown."""
    covers_secrets: bool = False
    """Whether the person knew, in giving it, that a secret had been read."""

    def covers(self, subject: Subject, arguments: Object, declared: Collection[str]) -> bool:
        """Whether a call is within these terms. `declared` has the names of the tool's arguments."""
        if self.subject is None:  # A tool would ignore a limiting argument that it does not have.
            own = {key: value for key, value in arguments.items() if key in declared}
            if not self._within_limits(own):
                return False
        return self.server == subject.server and self.subject in (None, str(subject)) and self._within_limits(arguments)

    def _within_limits(self, arguments: Object) -> bool:
        return (self.folder is None or paths_stay_under(self.folder, arguments)) and all(
            # Some servers would take `Repo` for `repo`.
            {value_digest(value) for key, value in arguments.items() if key.casefold() == name} == {digest}
            for name, (digest, _) in (self.values or {}).items()
        )

    def __str__(self) -> str:
        if self.destination:
            return f"trust {self.destination}"
        limits = [f" under {self.folder}"] if self.folder else []
        limits += [f" where {name} is {shown}" for name, (_, shown) in (self.values or {}).items()]
        after = ", even after a secret is read" if self.covers_secrets else ""
        return f"allow {self.subject or f'{self.server}__*'}{','.join(limits)}{after}"


class Allowance(NamedTuple):
    """Terms that were granted to one person, perhaps for a limited time."""

    id: str
    person: str
    terms: AllowanceTerms
    granted_by: str
    created_at: float
    expires_at: float | None

    @property
    def is_active(self) -> bool:
        return self.expires_at is None or self.expires_at > clock.time()


class AllowanceStore:
    """The active allowances in memory, which `CacheSync` keeps in step with the database."""

    def __init__(self) -> None:
        self._by_person: dict[str, dict[str, Allowance]] = {}

    async def load_changes(self, connection: AsyncConnection, since: int) -> None:
        for allowance in await _select(connection, allowances.c.version > since):
            own = self._by_person.setdefault(allowance.person, {})
            own[allowance.id] = allowance
            if not allowance.is_active:
                del own[allowance.id]

    def trusted_destinations(self, principal: Principal) -> Set[str]:
        return {allowance.terms.destination for allowance in self.active_for(principal) if allowance.terms.destination}

    def active_for(self, principal: Principal) -> list[Allowance]:
        own = self._by_person.get(person_of(principal.user), {})
        return [allowance for allowance in list(own.values()) if allowance.is_active]


def paths_stay_under(folder: str, arguments: Object) -> bool:
    """Whether the arguments have paths, and all are below the folder, both as written and where they really lead.

    Hidden names never count as below it, since `.git` and its like hold commands that get run.
    """
    paths = set(paths_in(arguments))
    if not (paths and all(_is_under(PurePosixPath(folder), path) for path in paths)):
        return False
    resolver = PathResolver()
    real_paths = {real_path for path in paths for real_path in resolver.resolve(path)}
    real = PurePosixPath(min(resolver.resolve(folder)))
    return all(_is_under(real, real_path) and not _is_hard_link(real_path) for real_path in real_paths)


def candidate_folders(arguments: Object) -> list[str]:
    """Return the folders that a person could allow for this call, from the narrowest."""
    first = PurePosixPath(next(paths_in(arguments), ""))
    candidates = first.parents if first.suffix else [first, *first.parents]
    return [str(folder) for folder in candidates if folder.name and paths_stay_under(str(folder), arguments)]


def value_digest(value: Any) -> str:
    return sha256(canonical(value)).hexdigest()


async def select_allowances(connection: AsyncConnection, person: str | None = None) -> list[Allowance]:
    """Read the active allowances of one person, or of everyone."""
    is_live = or_(allowances.c.expires_at.is_(None), allowances.c.expires_at > clock.time())
    conditions = [] if person is None else [allowances.c.person == person]
    return await _select(connection, is_live, *conditions)


async def grant(
    connection: AsyncConnection, person: str, terms: AllowanceTerms, granted_by: str, ttl: float | None
) -> Allowance:
    """Store a new allowance. With no `ttl`, it never expires."""
    if len(await select_allowances(connection, person)) >= MAX_PER_PERSON:
        raise UserError(f"{person} has {MAX_PER_PERSON:,} allowances. Revoke some first.")
    now = clock.time()
    allowance = Allowance(secrets.token_hex(5), person, terms, granted_by, now, ttl and now + ttl)
    row = allowance._asdict() | {"terms": terms._asdict(), "version": await next_version(connection)}
    await connection.execute(allowances.insert().values(row))
    return allowance


async def revoke(connection: AsyncConnection, *where: ColumnElement[bool]) -> None:
    """Expire the matching allowances. Their rows stay, as that is how running gateways learn of the change."""
    ended = {"expires_at": 0, "version": await next_version(connection)}
    await connection.execute(allowances.update().where(*where).values(ended))


async def _select(connection: AsyncConnection, *where: ColumnElement[bool]) -> list[Allowance]:
    rows = await connection.execute(select(allowances).where(*where).order_by(allowances.c.created_at))
    return [
        Allowance(row.id, row.person, AllowanceTerms(**row.terms), row.granted_by, row.created_at, row.expires_at)
        for row in rows
    ]


def _is_under(folder: PurePosixPath, text: str) -> bool:
    if len(text) > MAX_PATH_LENGTH:
        return False
    path = PurePosixPath(text)
    if not path.is_absolute() or not path.is_relative_to(folder) or ".." in folder.parts:
        return False
    below = path.relative_to(folder).parts
    is_hidden = any(part.strip().startswith(".") or _UNSAFE_CHARACTERS.search(part) for part in below)
    return not is_hidden and not _CODE_RUNNING_FILE.fullmatch(path.name.strip().lower())


def _is_hard_link(path: str) -> bool:
    """Whether a file has another name, which could be anywhere."""
    return os.path.isfile(path) and Path(path).stat().st_nlink > 1  # noqa: PTH113 (never raises)
