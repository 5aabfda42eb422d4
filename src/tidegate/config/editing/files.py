"""Reads a file so that it can be written back unchanged, and writes one atomically. Failures are `ConfigError`s."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tidegate.config import formats
from tidegate.config.document import ConfigError, unreadable_file_error
from tidegate.core.platform.files import PRIVATE_FILE, make_private_folder, write_keeping_permissions
from tidegate.core.platform.locks import folder_lock


def read(path: Path) -> bytes | None:
    """Return a file's bytes, or None if it does not exist."""
    try:
        return formats.read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise unreadable_file_error(path, error) from None


def decode_text(path: Path, content: bytes | None) -> str:
    """Decode a file's bytes, keeping its line endings."""
    formats.decode(path, content or b"")  # Raises with the line number if this is not UTF-8.
    return (content or b"").decode("utf-8-sig")


def encode_keeping_bom(content: bytes | None, text: str) -> bytes:
    return (BOM_UTF8 if content and content.startswith(BOM_UTF8) else b"") + text.encode()


def detect_newline(text: str) -> str:
    found = re.search("\r\n?|\n", text)
    return found[0] if found else "\n"


def check_writable(path: Path) -> None:
    # A rename needs write access only to the folder, so it would replace a read-only file.
    if path.exists() and not os.access(path, os.W_OK):
        raise ConfigError(path, None, "the file is read-only", "Make it writable, and try again")


def write(path: Path, content: bytes, new_mode: int = PRIVATE_FILE) -> None:
    """Replace a file atomically. A symlink stays a symlink, and an existing file keeps its owner and permissions."""
    target = Path(os.path.realpath(path))
    with _as_config_error(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        write_keeping_permissions(target, content, new_mode)


def remove(path: Path) -> None:
    with _as_config_error(path):
        Path(os.path.realpath(path)).unlink(missing_ok=True)


def ensure_private_folder(path: Path) -> Path:
    with _as_config_error(path):
        if not path.exists():
            make_private_folder(path, parents=False)
            # A data folder can be inside a git repository.
            (path / ".gitignore").write_text("*\n")
    return path


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on a folder, so that two commands cannot overwrite each other's edits of the config."""
    with ExitStack() as stack:
        with _as_config_error(folder):
            stack.enter_context(folder_lock(folder))
        yield


@contextmanager
def _as_config_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check the folder's permissions and free space"
        raise ConfigError(path, None, f"cannot write here: {error.strerror}", remedy) from None
