"""Installs a locked or sandboxed package in a folder of its own, to be run from there in place of `npx` or `uvx`."""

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

from tidegate.config.addresses import Command, LockedPackage
from tidegate.core.platform.files import make_private_folder
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process.environment import environment_for
from tidegate.upstream.process.packages import npm, pypi
from tidegate.upstream.process.packages.package_manager import HashMismatch, PackageError
from tidegate.upstream.process.packages.spec import PackageSpec, parse_package_spec

_FOLDER = "packages"
_VERSION = re.compile(r"\d[\w.!+-]*")
_RELOCK_HINT = "run `tidegate lock --update`"


class _Installer(Protocol):
    BIN_DIR: str
    HASH: re.Pattern[str]

    async def install(self, command: Command, spec: PackageSpec, folder: Path) -> None: ...

    def find_executable(self, spec: PackageSpec, folder: Path) -> str: ...


_INSTALLERS: dict[str, _Installer] = {"npm": npm, "pypi": pypi}


async def ensure_installed(command: Command, data_dir: Path) -> tuple[Command, Path | None]:
    """Return a command that runs the package directly, and the folder that was made for it, if any."""
    spec, locked = parse_package_spec(command), command.package
    if locked:
        _check_lock(locked, spec)
    if spec is None:
        return command, None
    if spec.unsupported_reason:
        problem = f"{spec.unsupported_reason}. Install it yourself, and run it directly"
        if command.sandbox:
            raise Unavailable(f"cannot start in a sandbox: {problem}", FailureCode.SANDBOX_FAILED)
        raise Unavailable(f"cannot start as locked: {problem}", FailureCode.LOCK_MISMATCH)
    try:
        if not locked and (project := npm.project_with_local_copy(command, spec)):
            _reject_writable_modules(project / "node_modules", command)
            return _command_in_folder(project, command, spec), None
        folder = await _install_cached(command, spec, data_dir.resolve() / _FOLDER)
        return _command_in_folder(folder, command, spec), folder
    except (PackageError, OSError) as error:
        if locked and isinstance(error, HashMismatch):
            raise Unavailable(
                f"cannot start: the archive of {locked.name} {locked.version}, or of a dependency, does not match "
                f"its integrity hash. The registry or the lock was changed: find out why before you {_RELOCK_HINT}",
                FailureCode.LOCK_MISMATCH,
            ) from None
        raise Unavailable(f"cannot install {spec.name}: {error}", FailureCode.INSTALL_FAILED) from None


def _check_lock(locked: LockedPackage, spec: PackageSpec | None) -> None:
    if spec is None or not spec.matches(locked):
        named = f"{spec.name} {spec.version or ''}".strip() if spec else "no package"
        problem = f"its command names {named}, but the lock has {locked.name} {locked.version}"
        raise Unavailable(f"cannot start: {problem}: {_RELOCK_HINT}", FailureCode.LOCK_MISMATCH)
    # npm treats a malformed hash as no hash, and would then check nothing.
    is_hash = _INSTALLERS[locked.manager].HASH.fullmatch
    if not (_VERSION.fullmatch(locked.version) and locked.integrity and all(map(is_hash, locked.integrity))):
        problem = f"the lock has no valid version and integrity hash for {locked.name}"
        raise Unavailable(f"cannot start: {problem}: {_RELOCK_HINT}")


def _reject_writable_modules(modules: Path, command: Command) -> None:
    for path in command.sandbox.write if command.sandbox else ():
        if modules.resolve().is_relative_to(path.resolve()):
            raise Unavailable(
                f"cannot start: npx would run a copy in {modules}, which its sandbox may write. "
                "Name a version in the command, or run that copy with `node`",
                FailureCode.SANDBOX_FAILED,
            )


async def _install_cached(command: Command, spec: PackageSpec, store: Path) -> Path:
    """Install a package once. Each attempt fills a folder of its own, and the first to finish links to it."""
    identity = (spec.manager, spec.name, spec.extras, spec.extra_packages, spec.options)
    cache_key = repr((*identity, command.package or spec.range, bool(command.sandbox)))
    digest = hashlib.sha256(cache_key.encode()).hexdigest()[:32]
    link = store / f"{spec.name.rpartition('/')[2][:40]}-{digest}"
    if link.is_symlink() and not link.exists():
        link.unlink(missing_ok=True)
    if not link.exists():
        make_private_folder(store, parents=False)
        folder = Path(tempfile.mkdtemp(prefix=f"{link.name}.", dir=store))
        try:
            await _INSTALLERS[spec.manager].install(command, spec, folder)
            with suppress(FileExistsError):
                link.symlink_to(folder.name)
        finally:
            if link.resolve() != folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    return link.resolve()


def _command_in_folder(folder: Path, command: Command, spec: PackageSpec) -> Command:
    installer = _INSTALLERS[spec.manager]
    path = f"{folder / installer.BIN_DIR}:{environment_for(command).get('PATH', os.defpath)}"
    program = installer.find_executable(spec, folder)
    return replace(command, program=program, args=spec.args, env={**command.env, "PATH": path})
