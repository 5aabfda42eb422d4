"""Database errors, each with a remedy for the operator."""

import sqlite3
from pathlib import Path

from tidegate.core.errors import UserError


class DatabaseError(UserError):
    """The database is damaged, locked, out of reach or from another version."""

    def __init__(self, name: Path | str, cause: object, remedy: str) -> None:
        super().__init__(f"Cannot use the database {name}: {cause}. {remedy}")


class DatabaseUnavailable(DatabaseError):
    """The database was not tried, because it is known to be failing. The cause has been logged already."""

    def __init__(self, cause: DatabaseError) -> None:
        Exception.__init__(self, str(cause))


def secret_mismatch_error(name: str) -> DatabaseError:
    remedy = (
        "Give every replica and command the same TIDEGATE_SECRET. To change it, run "
        "`tidegate keys rotate` with the earlier one as TIDEGATE_OLD_SECRET."
    )
    return DatabaseError(name, "it was set up with another secret", remedy)


def schema_too_new_error(name: Path | str) -> DatabaseError:
    return DatabaseError(name, "a newer version of Tidegate wrote it", "Upgrade Tidegate, or use another database.")


def is_busy(error: BaseException | None) -> bool:
    """Whether SQLite failed because another connection holds the lock."""
    return _sqlite_code(error) == sqlite3.SQLITE_BUSY


def sqlite_remedy(error: BaseException | None) -> str:
    match _sqlite_code(error):
        case sqlite3.SQLITE_BUSY:
            return "Another program is holding it; close that program and try again."
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_ERROR:
            return "Restore it from a backup, or move it away to start again without its keys."
        case _:
            return "Check its folder's permissions and free space, or choose another with --data."


def _sqlite_code(error: BaseException | None) -> int:
    """Return the primary result code, which is the low byte of the extended one."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
