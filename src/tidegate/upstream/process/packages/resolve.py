"""Asks the registry which version a command would run, and for its hashes, to put in the lock file."""

import asyncio

from tidegate.config.addresses import Command, LockedPackage
from tidegate.core.errors import UserError
from tidegate.upstream.process.packages import npm, pypi
from tidegate.upstream.process.packages.package_manager import PackageError
from tidegate.upstream.process.packages.spec import PackageSpec, parse_package_spec

_RESOLVE_TIMEOUT = 180
_REMEDY = "Check its name and version, and that the registry can be reached."


def unlockable_reason(command: Command, spec: PackageSpec) -> str | None:
    """Say why a command's package cannot be locked, or return None if it can."""
    project = None if spec.unsupported_reason else npm.project_with_local_copy(command, spec)
    return f"npx runs the copy in {project / 'node_modules'}" if project else spec.unsupported_reason


async def resolve(command: Command) -> LockedPackage:
    """Return the lock file's entry for a command's package. Raises `UserError`."""
    spec = parse_package_spec(command)
    if spec is None:
        raise UserError("Only the package of an `npx` or `uvx` command can be locked.")
    if reason := unlockable_reason(command, spec):
        raise UserError(f"Cannot lock {spec.name}: {reason}.")
    resolver = npm.resolve if spec.manager == "npm" else pypi.resolve
    try:
        async with asyncio.timeout(_RESOLVE_TIMEOUT):
            return await resolver(command, spec)
    except PackageError as error:
        raise UserError(f"Cannot lock {spec.name}: {error}. {_REMEDY}") from None
    except TimeoutError:
        raise UserError(f"Cannot lock {spec.name} within {_RESOLVE_TIMEOUT} s. {_REMEDY}") from None
