"""Where an installation's state is: its data folder, and the database if that is elsewhere."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tidegate.config.database import PostgresConfig, load_database_setting
from tidegate.config.locations import default_data_directory, find_config
from tidegate.core.errors import UserError

SQLITE_FILE = "tidegate.db"

_POINTER_FILE = "database-is-in"


class StorageLocation(NamedTuple):
    folder: Path
    postgres: PostgresConfig | None = None


def write_pointer_file(storage: StorageLocation, config: Path | None) -> None:
    """For commands that are given the folder alone."""
    with suppress(OSError):
        if storage.postgres and config:
            (storage.folder / _POINTER_FILE).write_bytes(os.fsencode(config.absolute()))
        else:
            (storage.folder / _POINTER_FILE).unlink(missing_ok=True)


def find_storage(folder: Path, config_file: Path | None) -> StorageLocation:
    """A folder's SQLite is never taken for want of a config that may name another database."""
    has_sqlite, pointer_target = (folder / SQLITE_FILE).exists(), _read_pointer_file(folder)
    if config_file or os.environ.get("TIDEGATE_CONFIG"):
        path = find_config(config_file)
    elif pointer_target:
        path = pointer_target
    else:
        try:
            path = find_config(None)
        except UserError:
            return StorageLocation(folder)
        if has_sqlite and not _belongs_to(folder, path):
            return StorageLocation(folder)
    try:
        postgres = load_database_setting(path)
    except OSError as error:
        if has_sqlite and not pointer_target:
            return StorageLocation(folder)
        raise UserError(
            f"Cannot read {path}, which says where the database is: {error.strerror}. "
            "Name the gateway's config with --config."
        ) from None
    if pointer_target and not postgres:
        raise UserError(
            f"The gateway of {folder} uses PostgreSQL, but {path} has no `database`. "
            f"Name its config with --config, or remove {folder / _POINTER_FILE} to use SQLite."
        )
    return StorageLocation(folder, postgres)


def _read_pointer_file(folder: Path) -> Path | None:
    with suppress(OSError):
        return Path(os.fsdecode((folder / _POINTER_FILE).read_bytes()))
    return None


def _belongs_to(folder: Path, config: Path) -> bool:
    return folder == default_data_directory(config).absolute()
