"""Checks that each server's package is pinned, so that every start runs the same code."""

import re
from collections.abc import Iterator

from tidegate.config import Command
from tidegate.config.lock import has_content, lock_path
from tidegate.config.presets.launches import resolve_target
from tidegate.core.advice import Advice
from tidegate.core.text import printable
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck
from tidegate.upstream.process.packages.resolve import unlockable_reason
from tidegate.upstream.process.packages.spec import parse_package_spec, unpinned_package

_EXACT_VERSION = {
    "npm": (r"{name}@v?\d+\.\d+\.\d+|node_modules/", "{name}@1.2.3"),
    "pypi": (r"(==|@)\d", "{name}==1.2.3"),
    "image": (r"{name}(@sha256:|:(?!latest\b))", "{name}@sha256:DIGEST"),
}
"""For each kind of package, a pattern that matches a command with an exact version, and an example."""


def check_packages(diag: Diagnostics) -> Iterator[CheckResult]:
    servers, lock = diag.config.servers, lock_path(diag.path)
    for name, server in servers.items():
        if isinstance(server.address, Command):
            yield from _check_unpinned(diag, name, server.address)
    if has_content(lock):
        yield PassedCheck(str(lock), "The lock is valid.")
    elif servers:
        problem = "There is no lock, so a new data folder trusts whatever the servers then list."
        yield Advice("note", "no_lock", str(lock), problem, f"Run {diag.command('lock')}, and commit the file.")


def _check_unpinned(diag: Diagnostics, name: str, command: Command) -> Iterator[Advice]:
    if spec := unpinned_package(command):
        package, fix = spec.name, f"Run {diag.command('lock')}, or name an exact version."
        if obstacle := unlockable_reason(command, spec):
            fix = f"Install it yourself, and run it directly. It cannot be locked: {obstacle}."
    elif not parse_package_spec(command) and (target := resolve_target(command)) and target.kind in _EXACT_VERSION:
        exact, example = _EXACT_VERSION[target.kind]
        line = " ".join([command.program, *command.args])
        if re.search(exact.format(name=re.escape(target.name)), line):
            return
        package = target.name
        fix = f"Name an exact version in its command, like {example.format(name=package)}."
    else:
        return
    problem = f"The package {printable(package)} is unpinned, so each start may run other code."
    yield Advice("warning", "unpinned_package", name, problem, fix)
