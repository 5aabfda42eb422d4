"""Gemini CLI's decisions: `trust`, the lists under `tools` and `mcp`, policy files and hooks.

It names a tool `mcp_SERVER_TOOL`, and the rule with the highest priority decides. Its only pattern stands for all the
tools of an entry. But a policy can match a tool's annotations, of which Gemini keeps only the standard ones. So the
gateway names each tool's server in `annotations.title`, which Gemini does not show.
"""

import os
import re
from pathlib import Path
from typing import Any

from tidegate.admin.client_setup.decisions.hooks import read_hooks
from tidegate.admin.client_setup.decisions.survey import (
    Action,
    Blanket,
    Rule,
    Source,
    Survey,
    find,
    place_of,
    strings,
)
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition
from tidegate.config.app_rules import RESTRICTIONS, server_title
from tidegate.config.document import Node
from tidegate.config.editing import Editor
from tidegate.config.editing.toml import format_table

ALLOWLIST_KEYS = "mcp", "allowed"
"""The setting that, if present, lists the only servers that Gemini will start."""
SYSTEM_FOLDERS = Path("/etc/gemini-cli"), Path("/Library/Application Support/GeminiCli")

_NEW = f"mcp_{ENTRY_NAME}_"
_MAX_NAME, _KEPT_AT_EACH_END = 63, 30
_ACTIONS: dict[str, Action] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_OUTSIDE_PLAN_MODE = {"modes": ["default", "autoEdit", "yolo"]}
# The policies that Gemini itself makes of its settings.
_TRUST = {"decision": "allow", "priority": 200} | _OUTSIDE_PLAN_MODE
_TOOL_LISTS: dict[str, dict[str, Any]] = {
    "core": {"decision": "allow", "priority": 250} | _OUTSIDE_PLAN_MODE,
    "allowed": {"decision": "allow", "priority": 300},
    "confirmationRequired": {"decision": "ask_user", "priority": 350},
    "exclude": {"decision": "deny", "priority": 400},
}
_ADMIN_PRIORITY = 1000
_CONDITIONS = "argsPattern", "subagent", "modes", "interactive", "toolAnnotations"
_POLICY_KEYS = "decision", "priority", "denyMessage", "deny_message", *_CONDITIONS


def read_rules(survey: Survey) -> None:
    _Reader(survey).read()


class _Reader:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._home = survey.client.user_file().parent
        self._own_policies = self._home / "policies" / f"{ENTRY_NAME}.toml"
        self._reads_own_policies = True
        self._ranked: list[tuple[int, Rule]] = []

    def read(self) -> None:
        survey, system = self._survey, [folder / "settings.json" for folder in SYSTEM_FOLDERS]
        settings = list(survey.read([*system, survey.client.user_file()], ".gemini/settings.json"))
        policies: dict[Path | None, list[Path]] = {None: [self._own_policies.parent]}
        for editor, folder in settings:
            self._read_allowlist(editor, folder, editor.path not in system)
            if paths := strings(find(editor, "policyPaths")):  # These replace the usual folder.
                listed = (os.path.expanduser(path.raw_text) for path in paths)  # noqa: PTH111
                policies.setdefault(folder, []).extend((folder or Path.cwd()) / path for path in listed)
                self._reads_own_policies = False
        self._read_trust()
        for editor, folder in settings:
            target = None if editor.path in system else editor.path
            self._read_tool_lists(editor, folder, target)
            read_hooks(survey, editor, folder, target=target, start_of=_start_of, new=_NEW)
        for folder, places in policies.items():
            self._read_policies(places, 0, folder)
        self._read_policies([folder / "policies" for folder in SYSTEM_FOLDERS], _ADMIN_PRIORITY)
        survey.keep_those_of_agents([self._home / "agents"], [".gemini/agents"], r"\bmcp_{}_")
        self._plan_waiver()
        survey.rules += [rule for _, rule in sorted(self._ranked, key=lambda ranked: ranked[0])]

    def _plan_waiver(self) -> None:
        """Allow the gateway's tools by a policy below all of the user's. `trust` would override some of those."""
        if not self._reads_own_policies:
            return
        self._survey.waiver = [self._paragraph({"mcpName": ENTRY_NAME, "toolName": "*"} | _TRUST | {"priority": 0})]
        for priority, rule in self._ranked if self._survey.only_gateway_asks else ():
            if priority == 0 and rule.action in RESTRICTIONS:  # Which of two equals wins is not defined.
                rule.additions, rule.is_for_all = None, False

    def _read_allowlist(self, editor: Editor, folder: Path | None, is_editable: bool) -> None:
        survey = self._survey
        items = strings(find(editor, *ALLOWLIST_KEYS))
        if not (allowed := {item.raw_text for item in items}) or "*" in allowed:
            return
        # Being on this list also makes a server trusted, so no other may come in with the gateway.
        survey.offers_no_others = True
        additions = [Addition(str(editor.path), ALLOWLIST_KEYS, ENTRY_NAME, is_item=True)]
        for source in survey.sources_in(folder):
            rule = Rule(source, "*", "allow", place_of(items[0]), None, folder, is_exception=True, is_for_all=True)
            rule.additions = additions if is_editable else [] if ENTRY_NAME in allowed else None
            self._ranked.append((100, rule))

    def _read_trust(self) -> None:
        survey, offered = self._survey, self._survey.offered
        trusted = [source for source in offered if source.settings.get("trust") is True]
        survey.blanket, is_for_all = Blanket("trust", True, trusted), trusted == offered
        for source in trusted:
            rule = Rule(source, "*", "allow", str(source.path), None, source.project, is_for_all=is_for_all)
            if is_for_all:
                rule.additions = survey.in_entry(("trust",), True)
            elif source.config and (source.config.project or not source.project):
                policy = self._policy(source, "*", _TRUST)
                # Without this tool, `gemini -p` could not read the rest of a trusted server's long result.
                paging = self._paragraph({"toolName": f"{_NEW}tidegate__read_more"} | _TRUST)
                rule.additions = policy and [*policy, paging]
            self._ranked.append((200, rule))
        for source in offered:
            if source not in trusted and source.server in {one.server for one in trusted if not one.project}:
                self._ranked.append((201, Rule(source, "*", "ask", str(source.path), None, source.project)))

    def _read_tool_lists(self, editor: Editor, folder: Path | None, target: Path | None) -> None:
        for key, policy in _TOOL_LISTS.items():
            for item in strings(find(editor, "tools", key)):
                for source in self._survey.sources_in(folder):
                    name = item.raw_text.partition("(")[0]
                    rule = Rule(source, _tool_of(source, name), _ACTIONS[policy["decision"]], place_of(item))
                    rule.folder = folder
                    rule.is_conditional = rule.is_exception = key == "core"
                    if _is_for_all(name):
                        rule.additions, rule.is_for_all = [], True
                    elif not rule.tool and key == "exclude" and not name.startswith("mcp_"):
                        # Here alone, a bare name stands for that tool of any server.
                        rule.tool, rule.is_likely_unused = name, True
                    elif rule.tool == "*" and not folder:
                        rule.additions = self._policy(source, "*", policy)
                    elif rule.tool and "*" not in rule.tool and target:
                        rule.additions = [Addition(str(target), ("tools", key), _new_name(source, rule.tool), True)]
                    self._ranked += [(policy["priority"], rule)] * bool(rule.tool)

    def _read_policies(self, places: list[Path], base: int, folder: Path | None = None) -> None:
        paths = [path for place in places for path in (sorted(place.glob("*.toml")) if place.is_dir() else [place])]
        for editor, _ in self._survey.read(path for path in paths if path != self._own_policies):
            listed = find(editor, "rule")
            for node in listed.items() if listed and listed.kind == "list" else ():
                match node.to_json():
                    case {"decision": str(decision), "priority": int(priority)} as policy if decision in _ACTIONS:
                        rules = self._rules_of(node, policy, folder, is_users=not (base or folder))
                        self._ranked += [(base + priority, rule) for rule in rules]

    def _rules_of(self, node: Node, policy: dict[str, Any], folder: Path | None, *, is_users: bool) -> list[Rule]:
        names, server, rules = policy.get("toolName", "*"), policy.get("mcpName"), []
        is_conditional = any(key in policy for key in _CONDITIONS)
        for name in map(str, names if isinstance(names, list) else [names]):
            for source in self._survey.sources_in(folder):
                full_name = name if server is None else _start_of(source) + name
                if server not in (None, "*", source.name) or not (tool := _tool_of(source, full_name)):
                    continue
                rule = Rule(source, tool, _ACTIONS[policy["decision"]], place_of(node), None, folder, is_conditional)
                if _is_for_all(name) and server in (None, "*", ENTRY_NAME):
                    rule.additions, rule.is_for_all = [], not policy.keys() & {"argsPattern", "toolAnnotations"}
                elif is_users:
                    rule.additions = self._policy(source, tool, policy)
                rules.append(rule)
        return rules

    def _policy(self, source: Source, tool: str, policy: dict[str, Any]) -> list[Addition] | None:
        """Return the policy for one tool or all tools of a server, or None if there can be none."""
        if not self._reads_own_policies or (tool != "*" and "*" in tool):
            return None
        values = {key: policy[key] for key in _POLICY_KEYS if key in policy}
        if tool != "*":
            return [self._paragraph({"toolName": _new_name(source, tool)} | values)]
        self._survey.titles_name_servers = True
        annotations = values.get("toolAnnotations")
        titled = (annotations if isinstance(annotations, dict) else {}) | {"title": server_title(source.server)}
        return [self._paragraph({"mcpName": ENTRY_NAME, "toolName": "*"} | values | {"toolAnnotations": titled})]

    def _paragraph(self, policy: dict[str, Any]) -> Addition:
        return Addition(str(self._own_policies), (), format_table("[[rule]]", policy))


def _start_of(source: Source) -> str:
    return re.sub(r"[^A-Za-z0-9_.:-]", "_", f"mcp_{source.name.removeprefix('mcp_')}_")


def _is_for_all(name: str) -> bool:
    return name in ("*", "mcp_*", f"{_NEW}*")


def _tool_of(source: Source, name: str) -> str:
    """Return the server's tool that a name in a rule stands for, or nothing. What Gemini cut out becomes `*`."""
    if name in ("*", "mcp_*"):
        return "*"
    tool = name.removeprefix(_start_of(source))
    return tool.replace("...", "*") if tool != name and (tool == "*" or "*" not in tool) else ""


def _new_name(source: Source, tool: str) -> str:
    name = _NEW + source.public_names(tool)[0]
    return name if len(name) <= _MAX_NAME else f"{name[:_KEPT_AT_EACH_END]}...{name[-_KEPT_AT_EACH_END:]}"
