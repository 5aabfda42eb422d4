"""The gateway's own secret, and a key from it for each purpose."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from tidegate.config.place import Place
from tidegate.core.errors import UserError
from tidegate.store.box import Box

SHORTEST = 32

_FILE = "secret"


class Secret:
    def __init__(self, text: str, former: "Secret | None" = None) -> None:
        self.former = former
        self.text = text
        self._material = text.encode(errors="surrogateescape")

    def key_for(self, purpose: str) -> bytes:
        # Imported on first use, like all of `cryptography`: it costs start-up time and memory.
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        return HKDF(SHA256(), 32, None, f"tidegate {purpose}".encode()).derive(self._material)

    @property
    def fingerprint(self) -> str:
        return self.key_for("fingerprint").hex()[:16]

    def box_for(self, purpose: str) -> Box:
        return Box(lambda: self.key_for(purpose))


def load_secret(place: Place) -> Secret:
    """`TIDEGATE_SECRET`, or else the data folder's, which replicas do not share."""
    if given := os.environ.get("TIDEGATE_SECRET", "").strip():
        return _checked(given, "TIDEGATE_SECRET")
    path = place.folder / _FILE
    if place.postgres:
        own = f" To go on with this installation's, give it the text of {path}."
        raise UserError(
            f"With PostgreSQL, set TIDEGATE_SECRET: {SHORTEST} or more random characters, "
            f"the same for every replica and command.{own if path.exists() else ''}"
        )
    try:
        if not path.exists():
            _create(path)
        return _checked(path.read_text(errors="surrogateescape").strip(), str(path))
    except OSError as error:
        raise UserError(f"Cannot use {path}: {error.strerror}.") from None


def _checked(text: str, source: str) -> Secret:
    if len(text) < SHORTEST:
        raise UserError(
            f"{source} is too short a secret. Use {SHORTEST} or more random characters."
        )
    former = os.environ.get("TIDEGATE_OLD_SECRET", "").strip()
    return Secret(text, Secret(former) if former else None)


def _create(path: Path) -> None:
    """Whole or not at all, and only once if two processes start together."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
