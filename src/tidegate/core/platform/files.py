"""Files and their permissions: atomic writes, files that only their owner can use, and memory shared through a file."""

import mmap
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PRIVATE_FILE = 0o600
PUBLIC_FILE = 0o644
"""The mode of a file that anyone may read, and only its owner may write."""


def current_umask() -> int:
    """Return this process's umask, which can only be read by setting it."""
    os.umask(mask := os.umask(0o077))
    return mask


@contextmanager
def atomic_write(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. A symlink there is replaced, not followed."""
    descriptor, temp_path = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(temp_path).replace(path)
    finally:
        Path(temp_path).unlink(missing_ok=True)


def write_keeping_permissions(path: Path, content: bytes, new_mode: int) -> None:
    """Write a file atomically. An existing one keeps its mode, and its owner if this user may give files away."""
    old = path.stat() if path.exists() else None
    with atomic_write(path, stat.S_IMODE(old.st_mode) if old else new_mode) as file:
        file.write(content)
        if old:
            with suppress(PermissionError):
                os.fchown(file.fileno(), old.st_uid, old.st_gid)


def make_private_folder(path: Path, *, parents: bool = True) -> None:
    """Create a folder that only its owner can open. An existing one is left as it is, and parents are not private."""
    path.mkdir(mode=0o700, parents=parents, exist_ok=True)


def make_private_file(path: Path) -> None:
    """Create an empty file that only its owner can use. An existing one is not even opened."""
    with suppress(FileExistsError):
        path.touch(mode=PRIVATE_FILE, exist_ok=False)


def restrict_to_owner(path: Path) -> None:
    """Take away other users' access to a file, if it exists."""
    with suppress(FileNotFoundError):
        if is_open_to_others(path):
            path.chmod(PRIVATE_FILE)


def is_open_to_others(path: Path) -> bool:
    """Whether the mode gives anyone but the owner any access."""
    return bool(path.stat().st_mode & 0o077)


def has_write_bit(path: Path) -> bool:
    """Whether the mode lets anyone write. Unlike `os.access`, this gives root the same answer as other users."""
    return bool(path.stat().st_mode & 0o222)


def is_world_writable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IWOTH)


def is_owned_by_this_user(path: Path) -> bool:
    return path.stat().st_uid == os.geteuid()


def link_and_target_share_owner(link: Path) -> bool:
    return link.stat().st_uid == link.lstat().st_uid


def map_shared_memory(path: Path, content: bytes) -> mmap.mmap:
    """Write `content` to a private file and map it, so that all processes that map the file share those bytes."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE)
    try:
        # Written, not merely sized: on a full disk, the first write through the map would kill the process.
        os.pwrite(descriptor, content, 0)
        return mmap.mmap(descriptor, len(content))
    finally:
        os.close(descriptor)


def read_regular_file(path: str, max_bytes: int) -> bytes | None:
    """Read the start of a file. Returns None for a pipe, a device or a folder, and for a path with a symlink in it."""
    if os.path.realpath(path) != path or not stat.S_ISREG(os.lstat(path).st_mode):
        return None
    # The flags and the second check are for a file that was swapped meanwhile.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY), "rb") as file:
        return file.read(max_bytes) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None
