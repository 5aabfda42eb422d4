"""The lists that servers gave to earlier windows, kept in the data folder's `lists/`.

There is one encrypted file for each server and account. It is a cache: a file that cannot be read counts as empty.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from tidegate.core.platform.files import PRIVATE_FILE, atomic_write, make_private_folder
from tidegate.core.tasks import TaskSet
from tidegate.core.wire.codec import Object, encode
from tidegate.store.secret import Secret

log = logging.getLogger(__name__)

MAX_LISTINGS = 32
MAX_FOLDERS = 200
MAX_FILE_BYTES = 32_000_000


@dataclass
class Listing:
    """All that a new process or session of a server told one kind of client."""

    launch: str
    """A digest of how the server was started or reached."""
    client: str
    """The window's kind of client."""
    listed_for: str = ""
    """The kind of client that the server was told of, which the lists are pinned under."""
    lists: dict[str, list[Any]] = field(default_factory=dict)
    """By kind. Empty if the server did not answer in time."""
    instructions: str = ""
    capabilities: Object = field(default_factory=dict)
    description: str = ""
    reads_headers: bool = False
    names_folder: bool = False
    """Whether its text has the folder's path in it, and so is of no use in another."""
    folders: list[str] = field(default_factory=list, compare=False)
    """Where the server has listed this, latest first."""
    grows_for: float = field(default=0.0, compare=False)
    """How long after connecting the server was still adding tools. Zero if its first list was whole."""
    checked_at: float = field(default=0.0, compare=False)


class ListStore:
    """Reads each file once, and writes it in the background."""

    def __init__(self, data_dir: Path, secret: Secret) -> None:
        self._folder = data_dir / "lists"
        self._sealer = secret.sealer_for("stored lists 1")
        self._by_file: dict[str, list[Listing]] = {}
        self._write_lock = asyncio.Lock()
        self._writes = TaskSet()

    def find(self, owner: tuple[str, str], launch: str, client: str, folder: str) -> Listing | None:
        """Return what the server listed in this folder or, if it is not known to vary by folder, in another.

        `owner` is the server's name, and the person whose account it is listed for.
        """
        alike = [old for old in self._listings(_file_name(owner)) if (old.launch, old.client) == (launch, client)]
        general = alike[0] if len(alike) == 1 and not alike[0].names_folder else None
        return next((listing for listing in alike if folder in listing.folders), general)

    def put(self, owner: tuple[str, str], listing: Listing) -> None:
        """Keep a listing from one folder. If that folder had another, the server has changed, and the other goes."""
        name, [folder], kept = _file_name(owner), listing.folders, []
        for old in self._listings(name):
            if old == listing:
                listing = replace(listing, folders=[*dict.fromkeys([folder, *old.folders])][:MAX_FOLDERS])
            elif (old.launch, old.client) != (listing.launch, listing.client) or (
                old.lists and folder not in old.folders
            ):
                kept.append(old)
        self._by_file[name] = [listing, *kept][:MAX_LISTINGS]
        self._writes.spawn(self._write(name))

    def forget(self, owner: tuple[str, str]) -> None:
        self._by_file[name := _file_name(owner)] = []
        self._writes.spawn(self._write(name))

    async def close(self) -> None:
        await self._writes.drain(timeout=5)

    def _listings(self, name: str) -> list[Listing]:
        if name not in self._by_file:
            self._by_file[name] = []
            with suppress(OSError, ValueError, TypeError):
                stored = self._sealer.unseal((self._folder / name).read_text(), name.encode())
                self._by_file[name] = [Listing(**fields) for fields in stored or ()]
        return self._by_file[name]

    async def _write(self, name: str) -> None:
        async with self._write_lock:
            try:
                await asyncio.to_thread(self._write_file, name, [vars(listing) for listing in self._by_file[name]])
            except OSError as error:
                log.warning("A server's lists cannot be stored in %s: %s.", self._folder, error.strerror)

    def _write_file(self, name: str, listings: list[Object]) -> None:
        while len(encode(listings)) > MAX_FILE_BYTES:
            listings.pop()
        make_private_folder(self._folder, parents=False)
        with atomic_write(self._folder / name, PRIVATE_FILE) as file:
            file.write(self._sealer.seal(listings, name.encode()).encode())


def _file_name(owner: tuple[str, str]) -> str:
    return sha256(encode(owner)).hexdigest()[:32]
