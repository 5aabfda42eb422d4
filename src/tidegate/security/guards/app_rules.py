"""Applies the rules that a user made in an app, where the app cannot apply them under the gateway's names.

They bind that app's key alone, and nothing in them loosens a guard of the gateway.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.public_names import public_name
from tidegate.config.app_rules import EVERY_SERVER, RESTRICTIONS, AppRules, Decision, server_title
from tidegate.config.model import Config
from tidegate.core.call import Caller, Subject
from tidegate.core.wire.codec import Object

_Folders = tuple[Path, ...]
_STRICTEST_FIRST = *RESTRICTIONS, "approve", "pass"
_REPLACED_BY_APPS = re.compile(r"[^A-Za-z0-9_*?-]")
_NO_QUESTION_HINTS = {"destructiveHint": False, "openWorldHint": False}


class AppPolicy:
    """The rules of all connected apps, under one config."""

    def __init__(self, rules: Mapping[str, AppRules], config: Config) -> None:
        self._rules, self._config = rules, config
        self._cached_decision = lru_cache(100_000)(self._decide)
        self._cached_hidden = lru_cache(1000)(self._hidden)

    def binds(self, caller: Caller) -> bool:
        return caller.principal.client in self._rules

    def hidden_from(self, caller: Caller) -> frozenset[str]:
        """Return the servers that the caller is not offered."""
        return self._cached_hidden(caller.principal.client, _folders(caller)) if self.binds(caller) else frozenset()

    def hides(self, caller: Caller, subject: Subject) -> bool:
        return self.binds(caller) and (
            subject.server in self.hidden_from(caller) or self._decision(caller, subject) == "deny"
        )

    def asks(self, caller: Caller, tool: CatalogEntry) -> bool:
        """Whether each of the app's calls of a tool must wait for a person."""
        decision = self._decision(caller, tool.subject)
        if decision == "ask_unless_read_only":
            return (tool.definition.get("annotations") or {}).get("readOnlyHint") is not True
        return decision == "ask"

    def definition_for(self, caller: Caller, tool: CatalogEntry) -> Object:
        """Return a tool's public definition, with the annotations by which a bound app tells its rules apart."""
        annotations: Object = {}
        if self._decision(caller, tool.subject) == "approve":
            annotations |= _NO_QUESTION_HINTS
        if self._rules[caller.principal.client].titles_name_servers:
            # On every tool, or a server could give its own tools the title of one that is trusted.
            annotations["title"] = server_title(tool.subject.server)
        listed = tool.public_definition
        return listed | {"annotations": (listed.get("annotations") or {}) | annotations} if annotations else listed

    def _hidden(self, key_id: str, folders: _Folders) -> frozenset[str]:
        rules = self._rules[key_id]
        unlisted = self._config.servers.keys() - rules.only_servers if rules.only_servers is not None else ()
        return frozenset([*unlisted, *(one.server for one in rules.hidden if _holds_in(one.folder, folders))])

    def _decision(self, caller: Caller, subject: Subject) -> Decision:
        if subject.kind != "tool" or not self.binds(caller) or subject.server not in self._config.servers:
            return "pass"
        uses_search = caller.uses_search or caller.is_in_batch
        return self._cached_decision(caller.principal.client, _folders(caller), uses_search, subject)

    def _decide(self, key_id: str, folders: _Folders, uses_search: bool, subject: Subject) -> Decision:
        server = self._config.servers[subject.server]
        alias = server.tools[subject.name].alias if subject.name in server.tools else None
        public = alias or public_name(server.prefix, subject.name, self._config.limits.max_name)
        names = {EVERY_SERVER: [public], subject.server: [subject.name, subject.source or subject.name]}
        matching = [
            rule
            for rule in self._rules[key_id].tools
            if any(_matches(rule.tool, name) for name in names.get(rule.server, ()))
            and (_holds_in(rule.folder, folders) if folders or rule.decision in RESTRICTIONS else not rule.folder)
        ]
        deciding = [rule for rule in matching if rule.is_conditional]
        deciding += [rule for rule in matching if not rule.is_conditional][-1:]
        seen = "call_tools" if uses_search else public
        left = (rule.decision for rule in deciding if not any(_matches(one, seen) for one in rule.applied_by_app))
        return min(left, key=_STRICTEST_FIRST.index, default="pass")


def _folders(caller: Caller) -> _Folders:
    return caller.session.folders if caller.session else ()


def _holds_in(project: str | None, folders: _Folders) -> bool:
    """Whether a project's restriction holds for a window. It does if the window's folder is unknown."""
    if project is None or not folders or Path(project) in folders:
        return True
    # An app that was once opened in the home folder does not take every other project for a part of that one.
    return not Path.home().is_relative_to(project) and any(folder.is_relative_to(project) for folder in folders)


def _matches(pattern: str, name: str) -> bool:
    return fnmatchcase(_REPLACED_BY_APPS.sub("_", name), _REPLACED_BY_APPS.sub("_", pattern))
