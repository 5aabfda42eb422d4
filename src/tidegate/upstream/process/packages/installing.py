"""Running a locked or sandboxed package from a folder of its own, in place of `npx` or `uvx`."""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from tidegate.config.model import Command, Package
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process.environment import environment_for
from tidegate.upstream.process.packages import npm, pypi
from tidegate.upstream.process.packages.manager import HashMismatch, PackageError
from tidegate.upstream.process.packages.wanted import Wanted, wanted_by

_FOLDER = "packages"
_VERSION = re.compile(r"\d[\w.!+-]*")
_LOCK_AGAIN = "run `tidegate lock --update`"


class _Installer(Protocol):
    PROGRAMS: str
    HASH: re.Pattern[str]

    async def install(self, command: Command, wanted: Wanted, folder: Path) -> None: ...

    def program(self, wanted: Wanted, folder: Path) -> str: ...


_INSTALLERS: dict[str, _Installer] = {"npm": npm, "pypi": pypi}


async def installed(command: Command, data: Path) -> tuple[Command, Path | None]:
    """The command that runs the package directly, and the folder that was made for it."""
    wanted, locked = wanted_by(command), command.package
    if locked:
        _check(locked, wanted)
    if wanted is None:
        return command, None
    if wanted.obstacle:
        raise Unavailable(
            f"cannot start {'in a sandbox' if command.sandbox else 'as locked'}: "
            f"{wanted.obstacle}. Install it yourself, and run it directly",
            FailureCode.SANDBOX_FAILED if command.sandbox else FailureCode.LOCK_MISMATCH,
        )
    try:
        if not locked and (project := npm.project_with_own_copy(command, wanted)):
            _refuse_if_the_server_could_have_made(project / "node_modules", command)
            return _run_from(project, command, wanted), None
        folder = await _folder_with(command, wanted, data.resolve() / _FOLDER)
        return _run_from(folder, command, wanted), folder
    except (PackageError, OSError) as error:
        if locked and isinstance(error, HashMismatch):
            raise Unavailable(
                f"cannot start: the archive of {locked.name} {locked.version}, or of a dependency, "
                "does not match its integrity hash. The registry or the lock was changed: "
                f"find out why before you {_LOCK_AGAIN}",
                FailureCode.LOCK_MISMATCH,
            ) from None
        raise Unavailable(
            f"cannot install {wanted.name}: {error}", FailureCode.INSTALL_FAILED
        ) from None


def _check(locked: Package, wanted: Wanted | None) -> None:
    if wanted is None or not wanted.fits(locked):
        named = f"{wanted.name} {wanted.version or ''}".strip() if wanted else "no package"
        raise Unavailable(
            f"cannot start: its command names {named}, but the lock has "
            f"{locked.name} {locked.version}: {_LOCK_AGAIN}",
            FailureCode.LOCK_MISMATCH,
        )
    # npm takes a hash that it cannot read for none at all.
    is_hash = _INSTALLERS[locked.manager].HASH.fullmatch
    if not (
        _VERSION.fullmatch(locked.version)
        and locked.integrity
        and all(map(is_hash, locked.integrity))
    ):
        raise Unavailable(
            f"cannot start: the lock has no valid version and integrity hash for {locked.name}: "
            f"{_LOCK_AGAIN}"
        )


def _refuse_if_the_server_could_have_made(modules: Path, command: Command) -> None:
    for path in command.sandbox.write if command.sandbox else ():
        if modules.resolve().is_relative_to(path.resolve()):
            raise Unavailable(
                f"cannot start: npx would run a copy in {modules}, which its sandbox may write. "
                "Name a version in the command, or run that copy with `node`",
                FailureCode.SANDBOX_FAILED,
            )


async def _folder_with(command: Command, wanted: Wanted, store: Path) -> Path:
    """Each attempt fills a folder of its own, and the first to finish makes the link to it."""
    asked = (wanted.manager, wanted.name, wanted.extras, wanted.others, wanted.options)
    recipe = repr((*asked, command.package or wanted.range, bool(command.sandbox)))
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:32]
    link = store / f"{wanted.name.rpartition('/')[2][:40]}-{digest}"
    if link.is_symlink() and not link.exists():
        link.unlink(missing_ok=True)
    if not link.exists():
        store.mkdir(mode=0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{link.name}.", dir=store))
        try:
            await _INSTALLERS[wanted.manager].install(command, wanted, folder)
            with suppress(FileExistsError):
                link.symlink_to(folder.name)
        finally:
            if link.resolve() != folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    return link.resolve()


def _run_from(folder: Path, command: Command, wanted: Wanted) -> Command:
    installer = _INSTALLERS[wanted.manager]
    path = f"{folder / installer.PROGRAMS}:{environment_for(command).get('PATH', os.defpath)}"
    program = installer.program(wanted, folder)
    return replace(command, program=program, args=wanted.args, env={**command.env, "PATH": path})
