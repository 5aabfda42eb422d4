"""How far an allowance reaches: to paths below a folder, or to certain values of arguments."""

import os
import re
from pathlib import Path, PurePosixPath

from tidegate.core.paths import MAX_PATH_LENGTH, PathResolver, paths_in
from tidegate.wire.codec import Object

# Some server expands or decodes each of these.
_UNSAFE_CHARACTERS = re.compile(r"[\\$`*?{}]|%[0-9a-f]{2}|[^\S ]|[\x00-\x1f]", re.IGNORECASE)
# A `HEAD` makes a repository of any folder. The others configure a gateway or an agent, or hooks.
_CODE_RUNNING_FILE = re.compile(
    r"head|(?:tidegate|lefthook.*)\.ya?ml|.*tidegate\.lock|mcp\.json|(?:agents|claude|gemini)\.md"
)


def paths_stay_under(folder: str, arguments: Object) -> bool:
    """Whether every path is below the folder, both as it is written and where it really leads.

    `.git` and its like hold commands that get run, so hidden names are not.
    """
    paths = set(paths_in(arguments))
    if not (paths and all(_is_under(PurePosixPath(folder), path) for path in paths)):
        return False
    resolver = PathResolver()
    real_paths = {real_path for path in paths for real_path in resolver.resolve(path)}
    real = PurePosixPath(min(resolver.resolve(folder)))
    return all(
        _is_under(real, real_path) and not _is_hard_link(real_path) for real_path in real_paths
    )


def candidate_folders(arguments: Object) -> list[str]:
    """Those that a person could choose for this call, from the narrowest."""
    first = PurePosixPath(next(paths_in(arguments), ""))
    candidates = [first, *first.parents] if not first.suffix else list(first.parents)
    return [str(one) for one in candidates if one.name and paths_stay_under(str(one), arguments)]


def _is_under(folder: PurePosixPath, text: str) -> bool:
    if len(text) > MAX_PATH_LENGTH:
        return False
    path = PurePosixPath(text)
    if not path.is_absolute() or not path.is_relative_to(folder) or ".." in folder.parts:
        return False
    below = path.relative_to(folder).parts
    is_hidden = any(
        part.strip().startswith(".") or _UNSAFE_CHARACTERS.search(part) for part in below
    )
    return not is_hidden and not _CODE_RUNNING_FILE.fullmatch(path.name.strip().lower())


def _is_hard_link(path: str) -> bool:
    """Its other name could be anywhere."""
    return os.path.isfile(path) and Path(path).stat().st_nlink > 1  # noqa: PTH113 (never raises)
