"""Resolves and installs packages from an npm registry."""

import json
import os
import re
from pathlib import Path

from tidegate.config.addresses import Command, LockedPackage
from tidegate.upstream.process.packages.package_manager import PackageError, find_manager, run_manager, to_flags
from tidegate.upstream.process.packages.spec import PackageSpec

BIN_DIR = "node_modules/.bin"
HASH = re.compile(r"sha512-[A-Za-z0-9+/]{86}==")

_PROJECT_FLAGS = (
    *("--package-lock", "--save", "--bin-links", "--global=false", "--install-links=false"),
    *("--no-audit", "--no-fund", "--no-update-notifier"),
)
# npm 10 runs the `prepare` script of a Git or folder dependency in spite of --ignore-scripts.
_NO_SCRIPTS = ("--ignore-scripts", f"--script-shell={os.devnull}")
_NO_GIT = f"--git={os.devnull}"


async def resolve(command: Command, spec: PackageSpec) -> LockedPackage:
    # `npm view` would list every version in a range, and only repeat what the registry claims.
    pack = ["pack", "--dry-run", "--json", "--ignore-scripts", "--prefer-online"]
    argv = [find_manager("npm", command), *to_flags(spec.options), *pack, f"{spec.name}@{spec.range}"]
    packed = json.loads(await run_manager(argv, command, cwd=command.cwd))
    (archive,) = packed.values() if isinstance(packed, dict) else packed
    return LockedPackage("npm", spec.name, archive["version"], (archive["integrity"],))


async def install(command: Command, spec: PackageSpec, folder: Path) -> None:
    """Install a package in `folder`. For a locked one, `npm ci` checks the archive against the locked hash."""
    locked = command.package
    npm = [find_manager("npm", command), *to_flags(spec.options), *_PROJECT_FLAGS]
    npm += (*_NO_SCRIPTS, _NO_GIT) if command.sandbox else ()
    (folder / "package.json").write_text("{}")
    (folder / ".npmrc").symlink_to(_project_root(command) / ".npmrc")
    lockfile = folder / "package-lock.json"

    specs = [f"{spec.name}@{locked.version if locked else spec.range}", *spec.extra_packages]
    lock_args = ["install", "--package-lock-only", "--lockfile-version=3", *_NO_SCRIPTS]
    await run_manager([*npm, *lock_args, "--", *specs], command, cwd=folder)
    if locked:
        lock_data = json.loads(lockfile.read_text())
        entry = lock_data["packages"][f"node_modules/{spec.name}"]
        entry["integrity"] = " ".join(locked.integrity)
        lockfile.write_text(json.dumps(lock_data))
    await run_manager([*npm, "ci"], command, cwd=folder)

    # These name the registry, perhaps with a password.
    for file in (lockfile, folder / ".npmrc", folder / "node_modules/.package-lock.json"):
        file.unlink(missing_ok=True)


def find_executable(spec: PackageSpec, folder: Path) -> str:
    """Return the program that `npx` would pick."""
    if spec.executable:
        return spec.executable
    manifest = folder / "node_modules" / spec.name / "package.json"
    bins = json.loads(manifest.read_bytes()).get("bin") if manifest.exists() else None
    name = spec.name
    if isinstance(bins, dict) and len(set(bins.values())) == 1:
        name = next(iter(bins))
    if not (found := folder / BIN_DIR / name.rpartition("/")[2]).exists():
        raise PackageError("it has no one program to run: name one after `--package`")
    return str(found)


def project_with_local_copy(command: Command, spec: PackageSpec) -> Path | None:
    """Return the project whose own copy of the package `npx` would run, as it does when given a bare name.

    The registry's package of that name may be a stranger's.
    """
    if spec.manager != "npm" or spec.range or spec.unsupported_reason:
        return None
    project = _project_root(command)
    candidates = (f"{BIN_DIR}/{spec.name}", f"node_modules/{spec.name}/package.json")
    for folder in (project, *project.parents):
        if any((folder / candidate).exists() for candidate in candidates):
            return folder
    return None


def _project_root(command: Command) -> Path:
    cwd = (command.cwd or Path()).absolute()
    for folder in (cwd, *cwd.parents):
        if (folder / "package.json").exists() or (folder / "node_modules").exists():
            return folder
    return cwd
