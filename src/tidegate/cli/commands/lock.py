"""`tidegate lock`: writes or checks the lock file."""

from typing import Annotated

from typer import Option

from tidegate.admin.actions.lockfile import build_locks, resolve_packages
from tidegate.cli import options
from tidegate.config import data_directory
from tidegate.config.lock import ServerLock, format_lock, has_content, lock_path, read_lock
from tidegate.core.errors import UserError
from tidegate.core.platform.files import PUBLIC_FILE, atomic_write
from tidegate.core.text import pluralize
from tidegate.runtime.build import open_runtime
from tidegate.runtime.serving import progress, signals
from tidegate.runtime.serving.control_socket import os_user
from tidegate.runtime.serving.logs import eprint


def lock(
    file: options.File = None,
    update: Annotated[bool, Option("--update", help="Take the newest versions that the commands allow.")] = False,
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if the lock is out of date.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    config = options.read_usable_config(file, config_file)
    assert config.path
    path, folder = lock_path(config.path), data_directory(data, config.path)

    async def compute_locks() -> dict[str, ServerLock]:
        resolved = await resolve_packages(config, lambda text: eprint(f"warning: {text}"), update=update)
        async with open_runtime(resolved, folder) as runtime:
            await progress.start_and_wait(runtime.upstreams)
            locks = await build_locks(runtime, update=update)
            if not check:
                await runtime.record("lock", os_user())
            return locks

    locks = signals.run_async(compute_locks())
    if check:
        if not has_content(path) or read_lock(path) != locks:
            raise UserError(f"{path} is out of date. Run `tidegate lock`.")
        return eprint(f"{path} is up to date.")
    try:
        # Replace the file, and never write through it: a server that can write here may have planted a symlink.
        with atomic_write(path, PUBLIC_FILE) as output:
            output.write(format_lock(locks).encode())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    for name, locked in locks.items():
        package = f", {locked.package.name} {locked.package.version}" if locked.package else ""
        eprint(f"{name}: {pluralize(len(locked.digests['tools']), 'tool')}{package}")
    return eprint(f"Wrote {path}. Commit it. A running gateway takes it with `tidegate reload`.")
