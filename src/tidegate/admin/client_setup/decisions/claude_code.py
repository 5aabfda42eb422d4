"""Claude Code's decisions: `permissions`, hooks, and the lists of servers that it may start.

It names a tool `mcp__SERVER__TOOL`. The lists of all its settings files are joined, and a deny beats an ask, which
beats an allow. Devin has the same `permissions`.
"""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from tidegate.admin.client_setup.decisions.hooks import read_hooks, regex_matches
from tidegate.admin.client_setup.decisions.survey import (
    Action,
    Rule,
    Source,
    Survey,
    find,
    place_of,
    strings,
    translate_pattern,
)
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.config.addresses import Remote
from tidegate.config.dialects.switches import members
from tidegate.config.document import Node
from tidegate.config.editing import Editor, KeyPath

MANAGED_FOLDERS = Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode")

_NEW = f"mcp__{ENTRY_NAME}__"
_LOCAL = ".claude/settings.local.json"
_NAMES_A_SERVER = r"\bmcp__{}(?:__|(?![\w-]))"
_WEAKEST_FIRST: tuple[Action, ...] = "allow", "ask", "deny"


def read_rules(survey: Survey) -> None:
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    trusted = _read_projects(survey)
    survey.waiver = [_allow_all(home / "settings.json")]
    managed = [folder / "managed-settings.json" for folder in MANAGED_FOLDERS]
    managed += [path for folder in MANAGED_FOLDERS for path in sorted(folder.glob("managed-settings.d/*.json"))]
    for editor, folder in survey.read([*managed, home / "settings.json"], *survey.client.project_rule_files):
        target = None if editor.path in managed else editor.path
        # A shared file that has the new names got them with consent, so they are not repeated in the local one.
        if folder and "mcp__" in editor.text and _NEW not in editor.text and survey.is_tracked(editor.path):
            target = folder / _LOCAL
        for action in _WEAKEST_FIRST:
            # A repository's allows count only once its folder is trusted, but the user's own file counts at once.
            is_held_back = action == "allow" and target != editor.path and folder not in trusted
            keys = "permissions", action
            _read_list(survey, find(editor, *keys), action, folder, None if is_held_back else target, keys)
        read_hooks(survey, editor, folder, target=target, start_of=_start_of, new=_NEW, matches=_hook_matches)
        _read_server_lists(survey, editor, folder)
    survey.keep_those_of_agents([home / "agents"], [".claude/agents"], _NAMES_A_SERVER)
    # A skill's `allowed-tools` only saves questions, which is no reason to leave a server unguarded.
    skills = "skills", "commands"
    denial = rf"^disallowed-tools:.*?(?:\n[ \t-].*?)*?{_NAMES_A_SERVER}"
    survey.keep_those_of_agents([home / one for one in skills], [f".claude/{one}" for one in skills], denial)
    survey.rules.sort(key=lambda rule: ("hook", *_WEAKEST_FIRST).index(rule.action))


def read_devin_rules(survey: Survey) -> None:
    user_file = survey.client.user_file().with_name("config.json")
    survey.waiver = [_allow_all(user_file)]
    settings = list(survey.read([user_file], ".devin/config.json", ".devin/config.local.json"))
    for action in _WEAKEST_FIRST:
        for editor, folder in settings:
            _read_list(
                survey, find(editor, "permissions", action), action, folder, editor.path, ("permissions", action)
            )
    for rule in survey.rules:
        if "*" in rule.tool and not rule.is_for_all:  # Devin documents no pattern for a part of an entry's tools.
            rule.additions = None


def _allow_all(path: Path) -> Addition:
    return Addition(str(path), ("permissions", "allow"), f"{_NEW}*", is_item=True)


def _start_of(source: Source) -> str:
    return f"mcp__{source.safe_name}__"


def _hook_matches(matcher: str, name: str) -> bool:
    is_list = re.fullmatch(r"[\w ,|-]+", matcher, re.ASCII)
    return name in map(str.strip, re.split("[|,]", matcher)) if is_list else regex_matches(matcher, name)


def _read_projects(survey: Survey) -> set[Path]:
    """Read what Claude Code keeps of each project that it has opened, and return those that the user trusts."""
    trusted = set()
    for editor, _ in survey.read([survey.client.user_file()]):
        for project in members(find(editor, "projects")):
            folder, values = Path(os.path.realpath(project.name)), {one.name: one for one in members(project)}
            keys = "projects", project.name, "allowedTools"
            _read_list(survey, values.get("allowedTools"), "allow", folder, editor.path, keys)
            if (accepted := values.get("hasTrustDialogAccepted")) and accepted.raw_text == "true":
                trusted.add(folder)
    return trusted


def _read_list(
    survey: Survey, rules: Node | None, action: Action, folder: Path | None, target: Path | None, keys: KeyPath
) -> None:
    for item in strings(rules):
        pattern, bracket, specifier = item.raw_text.strip().partition("(")
        if action == "allow" and not re.match(r"mcp__[^*]+?(__|$)", pattern):  # Claude Code skips such an allow.
            continue
        for source in survey.sources_in(folder):
            old = _start_of(source)
            whole = f"{old}*" if f"{pattern}__" == old else pattern
            for tool, patterns, is_for_all in translate_pattern(source, whole, old, _NEW):
                rule = Rule(source, tool, action, place_of(item), None, folder, specifier not in ("", ")", "*)"))
                rule.is_for_all = is_for_all
                if patterns == [] or (patterns and target):
                    rule.additions = [Addition(str(target), keys, one + bracket + specifier, True) for one in patterns]
                survey.rules.append(rule)


def _read_server_lists(survey: Survey, editor: Editor, folder: Path | None) -> None:
    """Apply the lists of the servers that Claude Code may and may not start."""
    allowed, denied = find(editor, "allowedMcpServers"), find(editor, "deniedMcpServers")
    has_allowlist = bool(allowed and allowed.kind == "list")
    survey.offers_no_others |= has_allowlist
    for source in survey.sources_in(folder):
        if _is_listed(source, denied) or (has_allowlist and not _is_listed(source, allowed)):
            survey.switch_off(source.name.__eq__, folder)
        elif allowed and has_allowlist and {"serverName": ENTRY_NAME} not in allowed.to_python():
            survey.keep(source, place_of(allowed), folder)


def _is_listed(source: Source, entries: Node | None) -> bool:
    if source.config is None:
        return False
    address = source.config.address
    for entry in entries.to_python() if entries and entries.kind == "list" else ():
        match entry:
            case {"serverName": name} if name == source.name:
                return True
            case {"serverUrl": str(url)} if isinstance(address, Remote) and fnmatchcase(address.url, url):
                return True
            case {"serverCommand": words} if not isinstance(address, Remote) and words == [
                address.program,
                *address.args,
            ]:
                return True
    return False
