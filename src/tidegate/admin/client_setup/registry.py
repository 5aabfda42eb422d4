"""The AI apps that can be connected, and where each keeps its servers."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tidegate.core.errors import UserError
from tidegate.core.session import APP_CALL_TIMEOUT
from tidegate.core.text import printable

_OPENCODE_FILES = "opencode.json", "opencode.jsonc"


class ClientApp(NamedTuple):
    """An app that Tidegate can import servers from and connect."""

    name: str
    title: str
    section: str
    """The key under which its files list servers."""
    candidate_paths: Callable[[], list[Path]]
    """Returns the possible paths of its user-wide file. The app reads the first that exists."""
    project_files: tuple[str, ...] = ()
    """Its files in a project, relative to the project's folder. A later file overrides an earlier one."""
    sibling_files: tuple[str, ...] = ()
    """The names of all the user-wide files that it reads in one folder, if there are several, in the same order."""
    call_timeout: float = APP_CALL_TIMEOUT
    """How long it lets a silent call run, if an entry does not say."""
    start_wait: float = 25.0
    """How long a window's first list may take before the app gives up on the gateway, less a margin."""

    def user_file(self) -> Path:
        locations = self.candidate_paths()
        return next(filter(os.path.exists, locations), locations[0]).absolute()


def _settings_paths(relative: str) -> list[Path]:
    home, roaming = Path.home(), os.environ.get("APPDATA")
    folders = [platformdirs.user_config_path(), home / ".config"]
    folders += [home / "Library/Application Support", *([Path(roaming)] if roaming else [])]
    return [folder / relative for folder in folders]


def _in_home(relative: str, override_variable: str = "") -> Callable[[], list[Path]]:
    def paths() -> list[Path]:
        folder = os.environ.get(override_variable)
        return [Path(folder, Path(relative).name) if folder else Path.home() / relative]

    return paths


def _claude_desktop_paths() -> list[Path]:
    relative, local = "Claude/claude_desktop_config.json", os.environ.get("LOCALAPPDATA")
    # The packaged Windows app reads its own copy of the file, not the one at the documented path.
    packaged = Path(local).glob(f"Packages/Claude_*/LocalCache/Roaming/{relative}") if local else ()
    return [*sorted(packaged), *_settings_paths(relative)]


def _vscode_paths() -> list[Path]:
    return _settings_paths("Code/User/mcp.json")


def _xdg_folder() -> Path:
    """Return the folder of the apps that follow XDG on macOS too."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _opencode_paths() -> list[Path]:
    return [_xdg_folder() / "opencode" / name for name in (*_OPENCODE_FILES, "config.json")]


def _zed_paths() -> list[Path]:
    names = "zed/settings.json", "Zed/settings.json"
    return [_xdg_folder() / names[0], *(path for name in names for path in _settings_paths(name))]


CLIENTS = (
    ClientApp("claude-desktop", "Claude Desktop", "mcpServers", _claude_desktop_paths),
    ClientApp(
        "claude-code", "Claude Code", "mcpServers", _in_home(".claude.json", "CLAUDE_CONFIG_DIR"), (".mcp.json",)
    ),
    ClientApp("cursor", "Cursor", "mcpServers", _in_home(".cursor/mcp.json"), (".cursor/mcp.json",)),
    ClientApp("vscode", "VS Code", "servers", _vscode_paths, (".vscode/mcp.json",), ("settings.json", "mcp.json")),
    ClientApp("windsurf", "Windsurf", "mcpServers", _in_home(".codeium/windsurf/mcp_config.json")),
    ClientApp("codex", "Codex", "mcp_servers", _in_home(".codex/config.toml", "CODEX_HOME"), (".codex/config.toml",)),
    ClientApp("gemini", "Gemini CLI", "mcpServers", _in_home(".gemini/settings.json"), (".gemini/settings.json",)),
    ClientApp("zed", "Zed", "context_servers", _zed_paths, (".zed/settings.json",)),
    ClientApp(
        "opencode",
        "opencode",
        "mcp",
        _opencode_paths,
        (*_OPENCODE_FILES, *(f".opencode/{name}" for name in _OPENCODE_FILES)),
        ("config.json", *_OPENCODE_FILES),
        call_timeout=60,
    ),
)
CLIENT_NAMES = ", ".join(client.name for client in CLIENTS)


def get_client_app(name: str) -> ClientApp:
    """Find a client by its name or title, ignoring case and punctuation. Raises `UserError` if there is none."""
    normalized = "".join(filter(str.isalpha, name.lower()))
    for client in CLIENTS:
        if normalized in (client.name.replace("-", ""), client.title.lower().replace(" ", "")):
            return client
    raise UserError(f"There is no client `{printable(name)}`. Use one of {CLIENT_NAMES}.")
