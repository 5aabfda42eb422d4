"""The backup file format: JSON lines in gzip, whose checksum reveals a damaged or truncated file."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tidegate.core.errors import UserError
from tidegate.core.platform.files import PRIVATE_FILE, atomic_write
from tidegate.store.revision import is_newer

_MAGIC = b'"Tidegate backup '
_FIRST_LINE = _MAGIC + b'1"\n'
_MAX_HEADER_BYTES = 10_000
_CORRUPTION_ERRORS = gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError


def write_backup(path: Path, values: Iterable[Any]) -> None:
    """Write a backup atomically, for its owner alone. It replaces only an empty file or another backup."""
    try:
        if path.exists() and not (path.is_file() and (not path.stat().st_size or _is_backup(path))):
            raise UserError(f"{path} exists, and is no backup. Name another file.")
        with atomic_write(path, PRIVATE_FILE) as temp_file, gzip.GzipFile("", "wb", 3, temp_file) as compressed:
            compressed.write(_FIRST_LINE)
            compressed.writelines(json.dumps(value).encode() + b"\n" for value in values)
    except ConnectionError:
        raise  # It comes from the database, not from the file.
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def read_backup(path: Path) -> Iterator[Iterator[Any]]:
    """Yield a backup's values. Damage may show only when the end is read, so commit nothing before that."""
    try:
        if not _is_backup(path):
            raise UserError(f"{path} is not a file that `tidegate db backup` made. Name one that is.")
        with gzip.open(path) as lines:
            lines.readline()
            yield map(json.loads, lines)
    except _CORRUPTION_ERRORS:
        raise UserError(f"{path} is damaged, and nothing was restored. Use another.") from None
    except OSError as error:
        raise UserError(f"Cannot restore {path}: {error.strerror}.") from None


def _is_backup(path: Path) -> bool:
    """Whether the file is a backup. A newer version's raises an error: it must be neither read nor replaced."""
    first, revision_is_newer = b"", False
    with suppress(*_CORRUPTION_ERRORS), gzip.open(path) as lines:
        first = lines.readline(_MAX_HEADER_BYTES)
        revision_is_newer = is_newer(json.loads(lines.readline(_MAX_HEADER_BYTES))["revision"])
    if first.startswith(_MAGIC) and (first != _FIRST_LINE or revision_is_newer):
        raise UserError(f"A newer version of Tidegate made {path}. Upgrade Tidegate, or name another file.")
    return first == _FIRST_LINE
