"""Finds out whether git tracks a project's file, which other people then get too."""

import os
import subprocess
from pathlib import Path

_TIMEOUT = 10
_NOT_TRACKED = 1


def is_tracked(path: Path) -> bool:
    """Whether git tracks the file, or the file that it links to. In a repository that git cannot read, it may."""
    return path.exists() and any(map(_is_in_index, {path.absolute(), Path(os.path.realpath(path))}))


def _is_in_index(path: Path) -> bool:
    if not any(os.path.lexists(folder / ".git") for folder in path.parents):
        return False
    # A repository's own config could name a program as its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--error-unmatch", "--"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    try:
        ended = subprocess.run(
            [*command, path.name], cwd=path.parent, env=environment, capture_output=True, timeout=_TIMEOUT, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return True
    return ended.returncode != _NOT_TRACKED and b"not a git repository" not in ended.stderr
