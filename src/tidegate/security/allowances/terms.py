"""What an allowance permits, and what a held call offers to permit."""

from hashlib import sha256
from typing import Any, NamedTuple, Self

from tidegate.core.text import REDACTED, shorten
from tidegate.core.verdict import Reason
from tidegate.core.wire.codec import Object, canonical, encode
from tidegate.security.scan import has_credential

NO_ALLOWANCE_REASONS = (Reason.APPROVAL_REQUIRED, Reason.CREDENTIAL_IN_ARGUMENTS)
"""The holds that no allowance lifts."""
EVERYONE = "*"
"""In place of a person, for a corrected label."""


class AllowanceTerms(NamedTuple):
    """A trusted destination, a project whose files one app may change, or calls to a server within some limits."""

    destination: str | None = None
    server: str | None = None
    subject: str | None = None
    """The one tool that is allowed, or None for any of the server's."""
    folder: str | None = None
    values: dict[str, list[str]] | None = None
    """By argument: the digest of the one value that it may have, and that value as it is shown."""
    covers_secrets: bool = False
    """Whether the person knew, in giving it, that a secret had been read."""
    client: str | None = None
    """The app that may change a project's files, with any local server."""
    checks_links: bool = False
    """Whether each destination and link in a call must still be trusted, or be one of `values`."""

    only_reads: list[str] | None = None
    """The server and the name of a tool whose inferred label is corrected to a read, for `EVERYONE`."""

    @property
    def is_project(self) -> bool:
        return self.client is not None

    @property
    def is_unlimited(self) -> bool:
        """Whether it lets a tool be called with any arguments at all."""
        return bool(self.server) and not (self.folder or self.values or self.checks_links)

    def differing_argument(self, arguments: Object) -> str | None:
        """Return the name of an argument that lacks the value which these terms fix, if there is one."""
        for name, (digest, _) in (self.values or {}).items():
            # Some servers would take `Repo` for `repo`.
            if {_digest(value) for key, value in arguments.items() if key.casefold() == name} != {digest}:
                return name
        return None

    def __str__(self) -> str:
        if self.destination:
            return f"trust {self.destination}"
        if self.only_reads:
            return f"count {'__'.join(self.only_reads)} as a tool that only reads, for everyone"
        if self.is_project:
            return f"allow changes to the files in {self.folder}"
        limits = [f" under {self.folder}"] if self.folder else []
        limits += [f" where {name} is {shown}" for name, (_, shown) in (self.values or {}).items()]
        after = ", even after a secret is read" if self.covers_secrets else ""
        return f"allow {self.subject or f'{self.server}__*'}{','.join(limits)}{after}"


class Offer(NamedTuple):
    """The one lasting grant that fits a held call."""

    phrase: str
    """Completes "Always …" and "For an hour, …". It is printable, and others' text in it is quoted."""
    grants: list[AllowanceTerms]
    needs: list[AllowanceTerms]
    """All that the call needs in order to pass. It is empty if no allowances would be enough."""

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        phrase, grants, needs = stored
        return cls(phrase, [AllowanceTerms(*one) for one in grants], [AllowanceTerms(*one) for one in needs])


def fixed_values(arguments: Object) -> dict[str, list[str]]:
    """Return the `values` that fix these arguments. They are stored unencrypted, so no credential is shown."""

    def shown(name: str, value: Any) -> str:
        return REDACTED if has_credential({name: value}) else shorten(encode(value).decode(), 80)

    return {name.casefold(): [_digest(value), shown(name, value)] for name, value in arguments.items()}


def _digest(value: Any) -> str:
    return sha256(canonical(value)).hexdigest()
