"""The files that a server sees, as bubblewrap's mounts."""

import os
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from tidegate.upstream.errors import FailureCode, Unavailable

_MOST_LINKS = 40
_SANDBOXES_OWN = {Path("/proc"): "--proc", Path("/dev"): "--dev"}


class Access(Enum):
    READ = auto()
    WRITE = auto()
    SCRATCH = auto()
    """Empty, private and writable."""
    HIDDEN = auto()


class View:
    """Everything is mounted at its real path, and the links that lead there are made again."""

    def __init__(self) -> None:
        self._mounts: dict[Path, Access] = {}
        self._links: dict[Path, str] = {}

    def access_to(self, path: Path) -> Access | None:
        """That of the nearest mount."""
        real = Path(os.path.realpath(path))
        return next((self._mounts[at] for at in (real, *real.parents) if at in self._mounts), None)

    def is_visible(self, path: Path) -> bool:
        return self.access_to(path) in (Access.READ, Access.WRITE)

    def mount(self, path: Path, access: Access) -> None:
        real = self._follow(path)
        if real == real.parent:
            # The root stays the sandbox's own, so that its HOME can be made there.
            for entry in real.iterdir():
                if entry.exists() and entry.resolve() != real:
                    self.mount(entry, access)
        elif real not in _SANDBOXES_OWN:
            self._mounts[real] = access

    def show_code(self, path: Path) -> None:
        """Read-only even within a writable folder, since the next start goes by what is in it."""
        if os.path.exists(path) and (real := self._follow(path)) != real.parent:  # noqa: PTH110
            self._mounts.setdefault(real, Access.READ)

    def hide(self, path: Path) -> None:
        real = self._follow(path)
        self._mounts = {at: how for at, how in self._mounts.items() if not at.is_relative_to(real)}
        if self.is_visible(real):
            self._mounts[real] = Access.HIDDEN

    def options(self, cwd: Path) -> Iterator[str]:
        self._refuse_links_that_can_be_changed()
        mounts = self._mounts | dict.fromkeys(self._folders_to_pin(), Access.WRITE)
        for at, option in _SANDBOXES_OWN.items():
            yield from (option, str(at))
        for at in sorted(mounts):
            yield from _mounting(at, mounts[at])
        for link, target in self._links.items():
            if self.access_to(link.parent) in (None, Access.SCRATCH):
                yield from ("--symlink", target, str(link))
        if not self.is_visible(cwd):
            yield from ("--dir", str(cwd))
        for at in (Path("/"), *(at for at, how in mounts.items() if how is Access.HIDDEN)):
            yield from ("--remount-ro", str(at)) if at.is_dir() else ()
        yield from ("--chdir", str(cwd))

    def _folders_to_pin(self) -> set[Path]:
        """A mount point cannot be renamed, but a folder above it could, and be replaced."""
        above = {folder for at in self._mounts for folder in at.parents}
        return {folder for folder in above if self.access_to(folder) is Access.WRITE}

    def _refuse_links_that_can_be_changed(self) -> None:
        for link in self._links:
            if self.access_to(link.parent) is Access.WRITE:
                raise Unavailable(
                    f"cannot start: its sandbox could redirect the link {link}, which is in a "
                    "folder that it may write. Use the real path, or narrow `sandbox.write`",
                    FailureCode.SANDBOX_FAILED,
                )

    def _follow(self, path: Path) -> Path:
        """The real path. The links on the way are noted."""
        real, ahead, links = Path("/"), list(path.absolute().parts), 0
        while ahead:
            part = ahead.pop(0)
            step = real.parent if part == ".." else real / part
            if step.is_symlink() and (links := links + 1) <= _MOST_LINKS:
                self._links[step] = str(target := step.readlink())
                ahead[:0] = target.parts
            else:
                real = step
        return real


def _mounting(at: Path, access: Access) -> tuple[str, ...]:
    if access in (Access.READ, Access.WRITE):
        return "--ro-bind" if access is Access.READ else "--bind", str(at), str(at)
    if access is Access.HIDDEN and not at.is_dir():
        return "--ro-bind", os.devnull, str(at)  # A device cannot be opened through such a mount.
    return "--tmpfs", str(at)
