"""The default locations of the config file and the data folder."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tidegate.core.errors import UserError
from tidegate.core.platform.files import make_private_folder

FILE_NAME = "tidegate.yaml"


class GatewayPaths(NamedTuple):
    """A gateway's config file and data folder."""

    config: Path
    data: Path


def find_config(given: Path | None) -> Path:
    """Find the config: the one that is named, or else the first that exists of the local, user and connected ones."""
    if named := given or _from_environment("TIDEGATE_CONFIG"):
        return named
    user_config, connected = user_config_path(), connected_gateway_paths()
    for candidate in (Path(FILE_NAME), user_config, connected and connected.config):
        # Under `sudo -u`, the current folder is often unreadable for that user.
        with suppress(OSError):
            if candidate and candidate.exists():
                return candidate
    raise UserError(
        f"There is no {FILE_NAME} here or in {user_config.parent}. Run `tidegate init`, name a "
        "config file, such as a client's own mcp.json, or set TIDEGATE_CONFIG. "
        "`tidegate demo` needs none."
    )


def config_to_write(given: Path | None) -> Path:
    """Return the config that exists, or else the path for a new one."""
    with suppress(UserError):
        return find_config(given)
    return user_config_path()


def user_config_path() -> Path:
    return platformdirs.user_config_path("tidegate") / FILE_NAME


def connected_pointer_path() -> Path:
    """Return the path of the file that records which gateway a client was last connected to."""
    return platformdirs.user_data_path("tidegate") / "connected.json"


def connected_gateway_paths() -> GatewayPaths | None:
    """Return the paths of the gateway to which a client was last connected."""
    with suppress(OSError, ValueError, TypeError):
        return GatewayPaths(*map(Path, json.loads(connected_pointer_path().read_bytes())))
    return None


def canonical_config_path(config_path: Path) -> Path:
    """Return the path that identifies a config, however it was spelled."""
    # A symlink at the file itself is not followed: a mounted config's target changes at each update.
    return config_path.absolute().parent.resolve() / config_path.name


def data_directory(given: Path | None, config_path: Path | None) -> Path:
    """Return the data folder, creating it for its owner alone if need be. With no config, it is the demo's."""
    folder = given or _from_environment("TIDEGATE_DATA") or default_data_directory(config_path)
    try:
        make_private_folder(folder)
    except OSError as error:
        raise UserError(f"Cannot use {folder} for data: {error.strerror}. Give another folder with --data.") from None
    return folder.absolute()


def default_data_directories() -> list[Path]:
    """List what is in the folder that holds this user's default data folders."""
    return sorted(platformdirs.user_data_path("tidegate").glob("*"))


def _from_environment(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(value).expanduser() if value else None


def default_data_directory(config_path: Path | None) -> Path:
    """Return a config's data folder: the one that a client was connected with, or else one named after its path."""
    connected = connected_gateway_paths() if config_path else None
    if config_path and connected and connected.config == canonical_config_path(config_path):
        return connected.data
    return platformdirs.user_data_path("tidegate") / _folder_name(config_path)


def is_usual_data_directory(folder: Path) -> bool:
    """Whether a command finds this data folder with no option, wherever it is run."""
    connected = connected_gateway_paths()
    config = next(filter(os.path.exists, [user_config_path(), *(connected[:1] if connected else ())]), None)
    return config is not None and default_data_directory(config).absolute() == folder


def _folder_name(config_path: Path | None) -> str:
    if config_path is None:
        return "demo"
    path = canonical_config_path(config_path)
    readable = re.sub("[^A-Za-z0-9]+", "-", f"{path.parent.name}-{path.stem}").strip("-")
    return f"{readable[-40:]}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
