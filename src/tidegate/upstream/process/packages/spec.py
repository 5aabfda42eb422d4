"""Parses an `npx` or `uvx` command into the package that it asks for."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple

from tidegate.config.addresses import Command, LockedPackage
from tidegate.config.runners import (
    UV_FOR_INSTALLING,
    Option,
    PackageEcosystem,
    ParsedArgs,
    normalize_pypi_name,
    parse_runner_args,
)

_NPM_SPEC = re.compile(r"(?P<name>(?:@[\w.~-]+/)?\w[\w.~-]*)(?:@(?P<range>(?!\.)[^:/]*))?")
_NPM_EXACT = re.compile(r"=?v?(\d+\.\d+\.\d+(?:-[\w.-]+)?)(?:\+[\w.-]+)?")
_PYPI_SPEC = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*)(?P<extras>\[[\w.,-]*\])?"
    r"(?:@latest|@(?P<at>v?\d[\w.!+-]*)|(?P<range>[<>=!~][^:/@;]*))?"
)
_PYPI_EXACT = re.compile(r"===?v?(\d[\w.!+-]*)")
_ARCHIVE_SUFFIXES = (".tgz", ".tar", ".tar.gz", ".whl", ".zip")
_NOT_FROM_A_REGISTRY = "its package comes from Git, a URL or a path, not from a registry"
_AMBIGUOUS = (
    "the word after an unknown option may be its value or the package "
    "(write the option as `--NAME=VALUE`, or remove it)"
)

_NPM_UNSUPPORTED = ("-c", "--call", "-w", "--workspace", "-C", "--prefix", "--no", "--no-install")
_NPX_ONLY_OPTIONS = {"-y", "--yes", "-p", "--package", "-q", "--quiet", "-s", "--silent"}
_UV_UNSUPPORTED = ("--with-editable", "--with-requirements", "--env-file", "--directory")
_UV_FORWARDED_OPTIONS = {*UV_FOR_INSTALLING.switches.split(), *UV_FOR_INSTALLING.value_options.split()}


class PackageSpec(NamedTuple):
    """The package that a command names, and how the command would install and run it."""

    manager: PackageEcosystem
    name: str
    version: str | None
    """None unless the command names one exact version."""
    range: str = ""
    """The versions that the command accepts, in its manager's notation."""
    extras: str = ""
    extra_packages: tuple[str, ...] = ()
    """Packages to install beside it."""
    options: tuple[Option, ...] = ()
    """The command's options that affect installing."""
    executable: str | None = None
    """The program to run. None leaves the choice to the package."""
    args: tuple[str, ...] = ()
    unsupported_reason: str | None = None
    """Why the gateway cannot lock or install it."""

    def __repr__(self) -> str:
        # Options and arguments may hold secrets.
        return f"PackageSpec({self.manager!r}, {self.name!r}, {self.version!r})"

    def matches(self, package: LockedPackage) -> bool:
        """Whether a lock file's entry is for this package, and for its exact version if the command names one."""
        if (package.manager, package.name) != (self.manager, self.name):
            return False
        return self.version is None or _version_key(self.version) == _version_key(package.version)


def parse_package_spec(command: Command) -> PackageSpec | None:
    """Return the package that a command runs, or None if it does not run one through `npx` or `uvx`."""
    if not (found := parse_runner_args(PurePath(command.program).name, command.args)):
        return None
    manager, parsed_args = found
    if parsed_args.positionals and not parsed_args.is_unambiguous:
        # The supposed name is not shown: it may be the value of an option such as a password.
        return PackageSpec(manager, "(unclear)", None, unsupported_reason=_AMBIGUOUS)
    return _from_npm(parsed_args) if manager == "npm" else _from_pypi(parsed_args)


def unpinned_package(command: Command) -> PackageSpec | None:
    """Return the package if neither the command nor the lock file names its version."""
    spec = None if command.package else parse_package_spec(command)
    return spec if spec and spec.version is None else None


def _from_npm(parsed_args: ParsedArgs) -> PackageSpec | None:
    words, named = parsed_args.positionals, parsed_args.values("-p", "--package")
    if not (specs := named or words[:1]):
        return None
    found = _NPM_SPEC.fullmatch(specs[0])
    if not found or specs[0].endswith(_ARCHIVE_SUFFIXES):
        return _non_registry_spec("npm", specs[0])
    exact = _NPM_EXACT.fullmatch(found["range"] or "")
    return PackageSpec(
        "npm",
        found["name"],
        exact[1] if exact else None,
        found["range"] or "",
        extra_packages=tuple(specs[1:]),
        options=tuple(option for option in parsed_args.options if option[0] not in _NPX_ONLY_OPTIONS),
        executable=words[0] if named and words else None,
        args=tuple(words[1:]),
        unsupported_reason=_unsupported_flag_reason(parsed_args, _NPM_UNSUPPORTED),
    )


def _from_pypi(parsed_args: ParsedArgs) -> PackageSpec | None:
    words, named = parsed_args.positionals, parsed_args.values("--from")
    if not words or (not named and re.fullmatch(r"(python|pypy)[\d.]*(@.*)?", words[0])):
        return None
    spec = (named or words)[0].replace(" ", "")
    found = _PYPI_SPEC.fullmatch(spec)
    if not found or spec.endswith(_ARCHIVE_SUFFIXES):
        return _non_registry_spec("pypi", spec)
    versions = f"=={found['at']}" if found["at"] else found["range"] or ""
    exact = _PYPI_EXACT.fullmatch(versions)
    # Other commas are between extras, or between the bounds of one package.
    listed = (re.split(r",(?=\s*\w)(?![^\[]*\])", value) for value in parsed_args.values("-w", "--with"))
    return PackageSpec(
        "pypi",
        normalize_pypi_name(found["name"]),
        exact[1] if exact else None,
        versions,
        found["extras"] or "",
        extra_packages=tuple(chain.from_iterable(listed)),
        options=tuple(option for option in parsed_args.options if option[0] in _UV_FORWARDED_OPTIONS),
        executable=words[0] if named else found["name"],
        args=tuple(words[1:]),
        unsupported_reason=_unsupported_flag_reason(parsed_args, _UV_UNSUPPORTED),
    )


def _non_registry_spec(manager: PackageEcosystem, spec: str) -> PackageSpec:
    # Only the last part of its path is shown, since a URL may hold a token.
    path = re.sub(r"//[^/]*|[?#].*", "", spec)
    return PackageSpec(manager, PurePath(path).name or ".", None, unsupported_reason=_NOT_FROM_A_REGISTRY)


def _unsupported_flag_reason(parsed_args: ParsedArgs, flags: Sequence[str]) -> str | None:
    flag = parsed_args.first_of(*flags)
    return flag and f"its command uses `{flag}`"


def _version_key(version: str) -> list[int | str]:
    """Normalize a version for comparison. To Python, 2026.01 is 2026.1.0, and 1.0-rc.1 is 1.0rc1."""
    trimmed = re.sub(r"^(\d+(?:\.\d+)*?)(?:\.0+)*(?!\.?\d)", r"\1", version.lower())
    return [int(part) if part.isdigit() else part for part in re.findall(r"\d+|[a-z]+", trimmed)]
