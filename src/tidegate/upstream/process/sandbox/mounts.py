"""Builds the file system that a sandboxed server sees, as bubblewrap's mount options."""

import os
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from tidegate.upstream.errors import FailureCode, Unavailable

_MAX_SYMLINKS = 40
_SPECIAL_MOUNTS = {Path("/proc"): "--proc", Path("/dev"): "--dev"}


class MountAccess(Enum):
    READ = auto()
    WRITE = auto()
    SCRATCH = auto()
    """Empty, private and writable."""
    HIDDEN = auto()


class MountTable:
    """A sandbox's mounts. Each is at its real path, and the symlinks that lead there are made again inside."""

    def __init__(self) -> None:
        self._mounts: dict[Path, MountAccess] = {}
        self._links: dict[Path, str] = {}

    def access_to(self, path: Path) -> MountAccess | None:
        """Return the access of the nearest mount that holds the path."""
        real = Path(os.path.realpath(path))
        return next(filter(None, map(self._mounts.get, (real, *real.parents))), None)

    def is_visible(self, path: Path) -> bool:
        return self.access_to(path) in (MountAccess.READ, MountAccess.WRITE)

    def mount(self, path: Path, access: MountAccess) -> None:
        real = self._resolve(path)
        if real == real.parent:
            # The root stays the sandbox's own, so that its HOME can be made there.
            for entry in real.iterdir():
                if entry.exists() and entry.resolve() != real:
                    self.mount(entry, access)
        elif real not in _SPECIAL_MOUNTS:
            self._mounts[real] = access

    def mount_code(self, path: Path) -> None:
        """Mount code read-only, even inside a writable folder, because the next start is planned from it."""
        if os.path.exists(path) and (real := self._resolve(path)) != real.parent:  # noqa: PTH110
            self._mounts.setdefault(real, MountAccess.READ)

    def hide(self, path: Path) -> None:
        """Drop the mounts at or below a path, and mask it if a mount above would still show it."""
        real = self._resolve(path)
        self._mounts = {point: access for point, access in self._mounts.items() if not point.is_relative_to(real)}
        if self.is_visible(real):
            self._mounts[real] = MountAccess.HIDDEN

    def options(self, cwd: Path) -> Iterator[str]:
        """Yield bubblewrap's options. Raises `Unavailable` if the server could redirect a symlink to a mount."""
        self._reject_writable_symlinks()
        mounts = self._mounts | dict.fromkeys(self._folders_to_pin(), MountAccess.WRITE)
        for mount_point, option in _SPECIAL_MOUNTS.items():
            yield from (option, str(mount_point))
        for mount_point in sorted(mounts):
            yield from _mount_options(mount_point, mounts[mount_point])
        for link, target in self._links.items():
            if self.access_to(link.parent) in (None, MountAccess.SCRATCH):
                yield from ("--symlink", target, str(link))
        if not self.is_visible(cwd):
            yield from ("--dir", str(cwd))
        yield from ("--remount-ro", "/")
        for mount_point, access in mounts.items():
            if access is MountAccess.HIDDEN and mount_point.is_dir():
                yield from ("--remount-ro", str(mount_point))
        yield from ("--chdir", str(cwd))

    def _folders_to_pin(self) -> set[Path]:
        """Return the writable folders above mount points. Unless mounted too, they could be renamed and replaced."""
        above = {folder for mount_point in self._mounts for folder in mount_point.parents}
        return {folder for folder in above if self.access_to(folder) is MountAccess.WRITE}

    def _reject_writable_symlinks(self) -> None:
        for link in self._links:
            if self.access_to(link.parent) is MountAccess.WRITE:
                raise Unavailable(
                    f"cannot start: its sandbox could redirect the link {link}, which is in a "
                    "folder that it may write. Use the real path, or narrow `sandbox.write`",
                    FailureCode.SANDBOX_FAILED,
                )

    def _resolve(self, path: Path) -> Path:
        """Return the real path, and remember the symlinks on the way."""
        real, remaining, links = Path("/"), list(path.absolute().parts), 0
        while remaining:
            part = remaining.pop(0)
            step = real.parent if part == ".." else real / part
            if step.is_symlink() and (links := links + 1) <= _MAX_SYMLINKS:
                self._links[step] = str(target := step.readlink())
                remaining[:0] = target.parts
            else:
                real = step
        return real


def _mount_options(mount_point: Path, access: MountAccess) -> tuple[str, ...]:
    if access in (MountAccess.READ, MountAccess.WRITE):
        return "--ro-bind" if access is MountAccess.READ else "--bind", str(mount_point), str(mount_point)
    if access is MountAccess.HIDDEN and not mount_point.is_dir():
        return "--ro-bind", os.devnull, str(mount_point)  # A device cannot be opened through such a mount.
    return "--tmpfs", str(mount_point)
