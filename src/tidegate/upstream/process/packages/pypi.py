"""Resolves and installs packages from a Python index, with uv."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tidegate.config.addresses import Command, LockedPackage
from tidegate.upstream.process.packages.package_manager import PackageError, find_manager, run_manager, to_flags
from tidegate.upstream.process.packages.spec import PackageSpec

BIN_DIR = "bin"
HASH = re.compile(r"sha(?:256|384|512):[0-9a-f]{64,128}")

_VENV_OPTIONS = {
    *("-p", "--python", "--managed-python", "--no-managed-python", "--no-python-downloads"),
    *("--offline", "--no-config", "--config-file", "--cache-dir", "--native-tls", "--system-certs"),
}
# Building a source archive runs its code.
_WHEELS_ONLY = "--only-binary=:all:"
# uv compiles with the environment's own Python, which runs the package's .pth files.
_SANDBOX_FLAGS = (_WHEELS_ONLY, "--no-compile-bytecode", "--link-mode=copy")
_UNSET_VARIABLES = ("UV_COMPILE_BYTECODE", "UV_NO_VERIFY_HASHES")
# Like `uvx`, take no settings from a project that happens to be around.
_NO_PROJECT = "--project=/"


async def resolve(command: Command, spec: PackageSpec) -> LockedPackage:
    argv = [find_manager("uv", command), "pip", "compile", "-", _NO_PROJECT, *to_flags(spec.options)]
    argv += ["--no-deps", "--generate-hashes", "--no-header", "--no-annotate", "--color=never"]
    if command.sandbox:
        argv.append(_WHEELS_ONLY)
    pinned = await run_manager(argv, command, cwd=command.cwd, stdin=spec.name + spec.range)
    version = re.search(rf"^{spec.name}==(\S+)", pinned, re.MULTILINE)
    hashes = sorted(HASH.findall(pinned))
    if not (version and hashes):
        raise PackageError("its index gives no SHA-2 hash for it")
    return LockedPackage("pypi", spec.name, version[1], tuple(hashes))


async def install(command: Command, spec: PackageSpec, folder: Path) -> None:
    """Install a package in a new virtual environment at `folder`, checking the hashes of a locked one."""
    command = replace(command, env={**command.env, **dict.fromkeys(_UNSET_VARIABLES)})
    uv, python = find_manager("uv", command), folder / BIN_DIR / "python"
    venv_flags = to_flags(option for option in spec.options if option[0] in _VENV_OPTIONS)
    venv = [uv, "venv", _NO_PROJECT, "--no-project", *venv_flags, str(folder)]
    await run_manager(venv, command, cwd=command.cwd)
    # From now on the package can replace anything in the folder.
    base_python = str(python.resolve())

    versions = spec.range
    if locked := command.package:
        versions = " --hash=".join([f"=={locked.version}", *locked.integrity])
    argv = [uv, "pip", "install", _NO_PROJECT, f"--python={python}", "--verify-hashes", "-r", "-"]
    argv += to_flags(option for option in spec.options if option[0] not in ("-p", "--python"))
    argv += _SANDBOX_FLAGS if command.sandbox else ()
    requirements = "\n".join([spec.name + spec.extras + versions, *spec.extra_packages])
    await run_manager(argv, command, cwd=command.cwd, stdin=requirements)

    if command.sandbox:
        # The server cannot save bytecode, and would be slow to start without it.
        compile_argv = [base_python, "-I", "-S", "-m", "compileall", "-qq", "-j0", str(folder / "lib")]
        with suppress(PackageError):
            await run_manager(compile_argv, command, cwd=None)


def find_executable(spec: PackageSpec, folder: Path) -> str:
    if not (found := folder / BIN_DIR / (spec.executable or spec.name)).exists():
        raise PackageError(f"it has no program named {found.name}: name one after `--from`")
    return str(found)
