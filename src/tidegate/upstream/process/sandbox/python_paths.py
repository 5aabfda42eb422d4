"""Finds the code that a Python interpreter can import, without running any of it."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_VENV_ENTRIES = {"bin", "lib", "lib64", "pyvenv.cfg"}
_OPTIONAL_VENV_ENTRIES = {"include", "share", "etc", "man", "CACHEDIR.TAG", ".gitignore", ".lock"}
_VENV_HOME = re.compile(r"^home *= *(/.*)", re.MULTILINE)
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b.*?= (\{.*\})$", re.MULTILINE)


def find_venv(interpreter: Path) -> Path | None:
    folder = interpreter.parent.parent
    return folder if (folder / "pyvenv.cfg").exists() else None


def venv_paths(venv: Path) -> Iterator[Path]:
    if {entry.name for entry in venv.iterdir()} <= _VENV_ENTRIES | _OPTIONAL_VENV_ENTRIES:
        yield venv
    else:  # It was made in a project's own folder.
        yield from (venv / name for name in _VENV_ENTRIES)
    if base := _VENV_HOME.search(_read_text(venv / "pyvenv.cfg")):
        yield from (Path(base[1]).parent / name for name in ("lib", "lib64"))


def site_paths(prefix: Path) -> Iterator[Path]:
    """Yield the site-packages folders, and the code that their editable installs point at."""
    for site in prefix.glob("lib/py*/*-packages"):
        yield site
        for file in site.glob("*.pth"):
            for line in _read_text(file).splitlines():
                if line.startswith("/"):
                    yield from importable_paths(Path(line.rstrip()))
        for finder in site.glob("__editable___*_finder.py"):
            if mapping := _SETUPTOOLS_MAPPING.search(_read_text(finder)):
                with suppress(ValueError, SyntaxError):
                    for target in map(Path, ast.literal_eval(mapping[1]).values()):
                        yield from module_paths(target.parent, target.name)


def importable_paths(folder: Path) -> Iterator[Path]:
    """Yield only the Python code in a folder, which is often a project's root, with its secrets and history."""
    if folder.name in ("src", "site-packages"):
        yield folder
    else:
        yield from folder.glob("*.py")
        yield from (marker.parent for marker in folder.glob("*/__init__.py"))


def module_paths(folder: Path, name: str) -> Iterator[Path]:
    yield folder / f"{name}.py"
    if any((folder / name).glob("*.py")):
        yield folder / name


def _read_text(file: Path) -> str:
    return file.read_text(errors="replace")
