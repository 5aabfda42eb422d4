"""Decides what one server's sandbox holds: its mounts, its environment and its network."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tidegate.config.addresses import Command
from tidegate.config.lock import lock_path
from tidegate.config.sandbox import SandboxConfig
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process.environment import CERTIFICATE_VARIABLES, environment_for
from tidegate.upstream.process.sandbox.mounts import MountAccess, MountTable
from tidegate.upstream.process.sandbox.runtime_paths import RuntimePaths

_HOME = "/sandbox/home"
_TMP = Path("/tmp")
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_ETC_ENTRIES = (
    *("ld.so.cache", "alternatives", "localtime", "timezone", "os-release", "mime.types"),
    *("hosts", "nsswitch.conf", "protocols", "services"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
_SYSTEM_PATHS = (
    *(Path(root, name) for root in ("/", "/usr", "/usr/local") for name in _PROGRAM_FOLDERS),
    *(Path("/home/linuxbrew/.linuxbrew", name) for name in ("Cellar", "lib", "opt")),
    Path("/nix/store"),
    *(Path("/etc", name) for name in _ETC_ENTRIES),
)
_NETWORK_PATHS = (Path("/etc/resolv.conf"), Path("/etc/gai.conf"))


class SandboxPlan(NamedTuple):
    options: Sequence[str]
    """The options for bubblewrap."""
    argv: Sequence[str]
    masked: Sequence[Path] = ()
    """The gateway's files that only a mount keeps from the server."""


def plan_for(command: Command, sandbox: SandboxConfig, data_dir: Path, package_dir: Path | None) -> SandboxPlan:
    """Plan a server's sandbox. This blocks: it reads the disk, and may ask a version manager for its interpreter."""
    try:
        return _plan_for(command, sandbox, data_dir, package_dir)
    except OSError as error:
        problem = f"cannot start: its sandbox cannot use {error.filename}: {error.strerror}"
        raise Unavailable(problem, FailureCode.SANDBOX_FAILED) from None


def _plan_for(command: Command, sandbox: SandboxConfig, data_dir: Path, package_dir: Path | None) -> SandboxPlan:
    cwd = (command.cwd or Path()).resolve()
    runtime = RuntimePaths(command, cwd, package_dir)
    environment = _environment(command) | runtime.variables

    mounts = MountTable()
    mounts.mount(_TMP, MountAccess.SCRATCH)
    for access, paths in ((MountAccess.READ, sandbox.read), (MountAccess.WRITE, sandbox.write)):
        for path in paths:
            if not path.exists():
                problem = f"{path}, in its `sandbox.{access.name.lower()}`, does not exist. Create it, or take it out"
                raise Unavailable(f"cannot start: {problem}", FailureCode.SANDBOX_FAILED)
            mounts.mount(path, access)
    for path in (*_SYSTEM_PATHS, *runtime.paths):
        mounts.mount_code(path)
    if sandbox.has_network:
        certificates = [cwd / environment[name] for name in CERTIFICATE_VARIABLES if environment.get(name)]
        for path in (*_NETWORK_PATHS, *certificates):
            mounts.mount_code(path)
    if not mounts.is_visible(home := cwd / environment["HOME"]) and home != home.parent:
        mounts.mount(home, MountAccess.SCRATCH)

    masked = list(_mask_config(mounts, sandbox.config_file)) if sandbox.config_file else []
    for file in sorted(sandbox.secret_files):
        if file.exists() and mounts.is_visible(file):
            mounts.hide(file)
            masked.append(file)
    mounts.hide(data_dir)
    if package_dir:
        mounts.mount(package_dir, MountAccess.READ)

    options = [*mounts.options(cwd), *["--share-net"] * sandbox.has_network]
    for name, value in environment.items():
        options += ["--setenv", name, value]
    return SandboxPlan(options, [str(runtime.program), *command.args], masked)


def _environment(command: Command) -> dict[str, str]:
    """Return the server's variables, without inherited ones that name folders which the sandbox lacks."""
    variables = environment_for(command)
    lacking = {name for name in variables if name.startswith(("HOME", "TMPDIR", "XDG_")) and name not in command.env}
    return {"HOME": _HOME} | {name: value for name, value in variables.items() if name not in lacking}


def _mask_config(mounts: MountTable, config: Path) -> Iterator[Path]:
    """Hide the config and make its lock files read-only. Yield the files that only a mount protects."""
    if mounts.is_visible(config) and config.exists():
        yield config
    if config.exists():
        mounts.hide(config)
    own_lock = lock_path(config)
    if mounts.access_to(own_lock) is MountAccess.WRITE and not os.path.lexists(own_lock):
        # Only what exists can be mounted, and the server must not be the one to make it.
        own_lock.touch()
    for lock in filter(Path.exists, {own_lock, lock_path(config.with_stem("tidegate"))}):
        if mounts.access_to(lock) is MountAccess.WRITE or mounts.access_to(lock.parent) is MountAccess.WRITE:
            mounts.mount(lock, MountAccess.READ)
            yield lock
