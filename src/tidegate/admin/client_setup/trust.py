"""Reads which projects, and which of their servers, the user has let a client run."""

import os
from pathlib import Path

from tidegate.admin.client_setup.projects import repository_root
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config.dialects.switches import claude_settings, copilot_settings, listed_names, lookup, read_settings
from tidegate.config.document import Node


class ProjectTrust:
    """A client's record of trusted projects. A client that keeps none in a settings file is taken to trust them all."""

    def __init__(self, client: ClientApp, user_settings: Node | None) -> None:
        self._client = client
        self._settings = user_settings or Node(client.user_file(), 1, None, "null")
        self._projects = {
            Path(os.path.realpath(node.name)): node for node in lookup(self._settings, "projects").children()
        }

    def known_projects(self) -> list[Path]:
        """Return the folders that the client remembers having been opened in."""
        if self._client.name == "gemini":
            opened = lookup(read_settings(self._settings.path.with_name("projects.json")), "projects").children()
            return [Path(os.path.realpath(node.name)) for node in opened]
        return list(self._projects)

    def refusal(self, project: Path, server: str) -> str | None:
        """Return why the client would not start a server of a project's own file, or None if it would."""
        if self._client.name == "claude-code":
            return None if self._is_approved(project, server) else "Claude Code has not been told to use it"
        return None if self._is_trusted(project) else f"{self._client.title} does not trust this project"

    def _is_trusted(self, project: Path) -> bool:
        match self._client.name:
            case "codex":  # A repository's trust holds for its subfolders and its other worktrees.
                root = repository_root(project)
                folders = project, root, root and _main_worktree(root)
                records = (self._projects[folder] for folder in folders if folder in self._projects)
                return next((lookup(record, "trust_level").raw_text for record in records), "") == "trusted"
            case "gemini":
                if (forced := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
                    return forced == "true"
                if lookup(self._settings, "security", "folderTrust", "enabled").raw_text == "false":
                    return True
                rules = [rule for folder, rule in self._gemini_rules() if project.is_relative_to(folder)]
                return bool(rules) and max(rules, key=lambda rule: len(rule.name)).raw_text.startswith("TRUST_")
            case "copilot":
                keys = "trustedFolders", "trusted_folders"
                lists = (lookup(settings, key) for settings in copilot_settings(os.environ) for key in keys)
                return any(
                    project.is_relative_to(os.path.realpath(one)) for node in lists for one in listed_names(node)
                )
        return True

    def _is_approved(self, project: Path, server: str) -> bool:
        """Whether Claude Code runs a server of `.mcp.json`. A project's settings count only once it is trusted."""
        answers = {folder: lookup(state, "hasTrustDialogAccepted") for folder, state in self._projects.items()}
        if not any(answer.raw_text for answer in answers.values()):
            return True  # It has only been run without prompts, and then it starts them all.
        is_trusted = any(answer.raw_text == "true" for one, answer in answers.items() if project.is_relative_to(one))
        sources = claude_settings(project if is_trusted else None, os.environ)
        sources += [self._projects[project]] if project in self._projects else []
        return any(
            lookup(source, "enableAllProjectMcpServers").raw_text == "true"
            or server in listed_names(lookup(source, "enabledMcpjsonServers"))
            for source in sources
        )

    def _gemini_rules(self) -> list[tuple[Path, Node]]:
        default = self._settings.path.with_name("trustedFolders.json")
        rules = read_settings(Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or default)).children()
        return [
            (Path(os.path.realpath(Path(rule.name).parent if rule.raw_text == "TRUST_PARENT" else rule.name)), rule)
            for rule in rules
        ]


def _main_worktree(root: Path) -> Path | None:
    """Return the repository of which a folder is a linked worktree. Its `.git` is then a file that names a folder."""
    try:
        pointer = (root / ".git").read_text().removeprefix("gitdir:").strip()
    except (OSError, ValueError):
        return None
    main, is_worktree, _ = os.path.realpath(root / pointer).partition("/.git/worktrees/")
    return Path(main) if is_worktree else None
