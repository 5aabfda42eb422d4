"""What one server's sandbox holds."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tidegate.config.lock import lock_path
from tidegate.config.model import Command, Sandbox
from tidegate.upstream.errors import FailureCode, Unavailable
from tidegate.upstream.process.environment import CERTIFICATES, environment_for
from tidegate.upstream.process.sandbox.code import Code
from tidegate.upstream.process.sandbox.view import Access, View

_HOME = "/sandbox/home"
_TMP = Path("/tmp")
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_OF_ETC = (
    *("ld.so.cache", "alternatives", "localtime", "timezone", "os-release", "mime.types"),
    *("hosts", "nsswitch.conf", "protocols", "services"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
_SYSTEM = (
    *(Path(root, name) for root in ("/", "/usr", "/usr/local") for name in _PROGRAM_FOLDERS),
    *(Path("/home/linuxbrew/.linuxbrew", name) for name in ("Cellar", "lib", "opt")),
    Path("/nix/store"),
    *(Path("/etc", name) for name in _OF_ETC),
)
_FOR_THE_NETWORK = (Path("/etc/resolv.conf"), Path("/etc/gai.conf"))


class Plan(NamedTuple):
    options: Sequence[str]
    """bubblewrap's."""
    argv: Sequence[str]
    covered: Sequence[Path] = ()
    """The gateway's files that only a mount keeps from the server."""


def plan_for(command: Command, sandbox: Sandbox, data: Path, package: Path | None) -> Plan:
    """This reads the disk, and may ask a version manager for its interpreter."""
    try:
        return _plan_for(command, sandbox, data, package)
    except OSError as error:
        raise Unavailable(
            f"cannot start: its sandbox cannot use {error.filename}: {error.strerror}",
            FailureCode.SANDBOX_FAILED,
        ) from None


def _plan_for(command: Command, sandbox: Sandbox, data: Path, package: Path | None) -> Plan:
    cwd = (command.cwd or Path()).resolve()
    code = Code(command, cwd, package)
    environment = _environment(command) | code.variables

    view = View()
    view.mount(_TMP, Access.SCRATCH)
    for access, paths in ((Access.READ, sandbox.read), (Access.WRITE, sandbox.write)):
        for path in paths:
            if not path.exists():
                raise Unavailable(
                    f"cannot start: {path}, in its `sandbox.{access.name.lower()}`, "
                    "does not exist. Create it, or take it out",
                    FailureCode.SANDBOX_FAILED,
                )
            view.mount(path, access)
    for path in (*_SYSTEM, *code.paths):
        view.show_code(path)
    if sandbox.has_network:
        certificates = [cwd / environment[name] for name in CERTIFICATES if environment.get(name)]
        for path in (*_FOR_THE_NETWORK, *certificates):
            view.show_code(path)
    if not view.is_visible(home := cwd / environment["HOME"]) and home != home.parent:
        view.mount(home, Access.SCRATCH)

    covered = list(_cover_config(view, sandbox.config_file)) if sandbox.config_file else []
    for file in sorted(sandbox.secret_files):
        if file.exists() and view.is_visible(file):
            view.hide(file)
            covered.append(file)
    view.hide(data)
    for control in _TMP.glob("tidegate-*/control") if view.is_visible(_TMP) else ():
        view.hide(control.parent)
    if package:
        view.mount(package, Access.READ)

    options = [*view.options(cwd), *["--share-net"] * sandbox.has_network]
    for name, value in environment.items():
        options += ["--setenv", name, value]
    return Plan(options, [str(code.program), *command.args], covered)


def _environment(command: Command) -> dict[str, str]:
    """The folders that the gateway's own variables name are not there."""
    given = {
        name: value
        for name, value in environment_for(command).items()
        if name in command.env or not name.startswith(("HOME", "TMPDIR", "XDG_"))
    }
    return {"HOME": _HOME} | given


def _cover_config(view: View, config: Path) -> Iterator[Path]:
    if view.is_visible(config) and config.exists():
        yield config
    if config.exists():
        view.hide(config)
    own = lock_path(config)
    if view.access_to(own) is Access.WRITE and not os.path.lexists(own):
        # Only what exists can be mounted, and the server must not be the one to make it.
        own.touch()
    for lock in filter(Path.exists, {own, lock_path(config.with_stem("tidegate"))}):
        if view.access_to(lock) is Access.WRITE or view.access_to(lock.parent) is Access.WRITE:
            view.mount(lock, Access.READ)
            yield lock
