"""Tells which of a folder's files no allowance covers, because they can run code or configure an agent."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# A `HEAD` makes a repository of any folder. Git's hooks go by name, since `core.hooksPath` can put them anywhere.
_CODE_RUNNING_FILE = re.compile(
    r"""
    head
    | pre-(?:applypatch|auto-gc|commit|merge-commit|push|rebase|receive)
    | post-(?:applypatch|checkout|commit|index-change|merge|receive|rewrite|update)
    | (?:applypatch|commit|prepare-commit)-msg | reference-transaction | push-to-checkout | sendemail-validate
    | lefthook.*\.(?:ya?ml|toml|jsonc?) | mise(?:\.\w+)?\.toml | .*\.code-workspace
    | (?:(?:azure|bitbucket)-pipelines|appveyor|buildspec|cloudbuild)\.ya?ml | jenkinsfile
    | tidegate\.ya?ml | .*tidegate\.lock | (?:mcp(?:_config|_settings)?|opencode|crush)\.jsonc?
    | (?:agents?|claude|crush|gemini|qwen|skill|warp)(?:\.\w+)?\.md
    """,
    re.VERBOSE,
)
# New apps bring new hidden files that run commands, so the harmless ones are listed. Gemini CLI takes its settings
# from `.env`, and an agent's own ignore file says what it may read.
_ORDINARY_DOTFILE = re.compile(
    r"""\.(?:
    (?:git|hg|docker|container|npm|prettier|eslint|stylelint|markdownlint|cspell|sqlfluff|helm|vercel|gcloud|slug|cf|eb
        |func|pub|rbuild|terraform|vscode)ignore
    | git(?:attributes|keep|message|-blame-ignore-revs) | keep | mailmap | editorconfig | nojekyll
    | env(?:\.\w+)?\.(?:example|sample|template|dist) | [a-z]+-version | nvmrc
    | (?:
        (?:prettier|eslint|stylelint|babel|swc|jshint|htmlhint|browserslist|coverage|pylint|shellcheck|codespell
            |commitlint|markdownlint|oxlint|nyc|c8|all-contributors)rc
        | flake8 | isort | pycodestyle | pydocstyle | style\.yapf | ruff | rustfmt | clippy | typos | taplo | stylua
        | clang-(?:format|tidy) | cspell | markdownlint | yamllint | yamlfmt | golangci | rubocop | hadolint | swiftlint
        | swift-?format | scalafmt | sqlfluff | codecov | zenodo
    )(?:\.(?:json[5c]?|ya?ml|toml|cfg|conf|ini))?
    )""",
    re.VERBOSE,
)
_ORDINARY_IN_HIDDEN_FOLDER = re.compile(
    r"""
    \.github(?:
        /(?:code_of_conduct|contributing|governance|pull_request_template|readme|security|support)\.md
        | /(?:discussion|issue|pull_request)_template/[\w-]+\.(?:md|ya?ml)
    )
    | \.changeset/[\w-]+\.md
    | (?:[^./][^/]*/)*\.well-known/(?:security\.txt|assetlinks\.json|apple-app-site-association)
    """,
    re.VERBOSE,
)


class ProtectedFiles:
    """The protected files of one folder. It remembers the links that it has found, so make one for each call."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._targets: dict[Path, list[Path]] = {}

    def __contains__(self, place: Path) -> bool:
        """`place` is in the folder, and has its links resolved."""
        below = place.relative_to(self._folder)
        if _has_protected_name(below):
            return True
        # Moving a folder replaces what is in it, so a folder above a link's target counts too.
        targets = (target for parent in below.parents for target in self._link_targets(self._folder / parent))
        return any(place.is_relative_to(target) or target.is_relative_to(place) for target in targets)

    def _link_targets(self, folder: Path) -> list[Path]:
        """Return where a folder's Git hooks and protected files really are, if they are links to places below it."""
        if folder not in self._targets:
            hooks = folder / ".git" / "hooks"
            links = [
                hooks,
                *_links_in(hooks),
                *(one for one in _links_in(folder) if _has_protected_name(Path(one.name))),
            ]
            targets = (Path(os.path.realpath(link)) for link in links)
            self._targets[folder] = [target for target in targets if folder in target.parents]
        return self._targets[folder]


def _has_protected_name(below: Path) -> bool:
    *folders, name = [part.strip().lower() for part in below.parts] or [""]
    if _CODE_RUNNING_FILE.fullmatch(name):
        return True
    if _ORDINARY_IN_HIDDEN_FOLDER.fullmatch(str(below).lower()):
        return False
    is_in_hidden_folder = any(part.startswith(".") for part in folders)
    return is_in_hidden_folder or (name.startswith(".") and not _ORDINARY_DOTFILE.fullmatch(name))


def _links_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        yield from (Path(entry.path) for entry in entries if entry.is_symlink())
