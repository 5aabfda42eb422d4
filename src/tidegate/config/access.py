"""`access` and `profiles`: who may use what."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tidegate.config.conditions import read_condition
from tidegate.config.document import Node, did_you_mean
from tidegate.config.model import AccessPattern, AccessRule, Config, ServerConfig
from tidegate.config.variables import Variables
from tidegate.core import globs
from tidegate.core.principal import fold_case
from tidegate.core.text import shorten

_SEPARATOR = "__"
RULE_KEYS = ("allow", "deny", "to", "when")
PRINCIPAL_KINDS = ("user", "group", "client")

AliasesByServer = Mapping[str, Mapping[str, str]]
"""By name, each with its tools' own names by alias."""


def aliases_by_server(config: Config) -> AliasesByServer:
    return {name: dict[str, str]() for name in config.unusable} | {
        name: {tool.alias: own for own, tool in server.tools.items() if tool.alias}
        for name, server in config.servers.items()
    }


def with_denied_names(servers: Mapping[str, ServerConfig], rules: Iterable[AccessRule]) -> dict[str, ServerConfig]:
    denied = [one for rule in rules if not rule.allows for one in rule.patterns]
    named = [one for one in denied if one.kind in ("named", "tool") and "*" not in one.glob]
    return {
        name: replace(server, denied_names=frozenset(p.glob for p in named if p.server == name))
        for name, server in servers.items()
    }


def read_rules(section: Node, servers: AliasesByServer, variables: Variables) -> tuple[AccessRule, ...]:
    entries = [] if section.kind == "null" else section.items()
    return tuple(_read_rule(entry, servers, variables) for entry in entries)


def read_profiles(
    section: Node, servers: AliasesByServer, variables: Variables
) -> dict[str, tuple[AccessPattern, ...]]:
    for profile in section.members():
        if not profile.name or "/" in profile.name:
            raise profile.error("this profile's name cannot be part of a path", "Choose another")
    return {name: _read_patterns(node, servers, variables) for name, node in section.mapping().items()}


def read_principal_tags(node: Node, variables: Variables) -> frozenset[str]:
    """Each as `Principal.tags` has it."""
    tags = set()
    for item in node.one_or_more():
        # `- group: support`, with a space, is how YAML users will write `group:support`.
        if item.kind == "mapping" and len(members := item.members()) == 1:
            text = f"{members[0].name}:{variables.text(members[0])}"
        else:
            text = variables.text(item).strip()
        kind, _, name = text.partition(":")
        if text != "*" and (kind not in PRINCIPAL_KINDS or not name.strip() or "*" in name):
            raise item.error(f"`{shorten(text, 60)}` names nobody", 'Write user:NAME, group:NAME, client:ID or "*"')
        name = name.strip() if kind == "client" else fold_case(name.strip())
        tags.add("*" if text == "*" else f"{kind}:{name}")
    return frozenset(tags)


def parse_patterns(text: str, servers: AliasesByServer) -> list[AccessPattern]:
    """One for each server that the text names. A server's own name may hold the separator."""
    if text == "*":
        return [AccessPattern(server, "any", "*") for server in servers]
    named = max((s for s in servers if text.startswith(s + _SEPARATOR)), key=len, default=None)
    server_glob = text.partition(_SEPARATOR)[0] if named is None else named
    rest = text[len(server_glob + _SEPARATOR) :]
    kind, _, glob = rest.partition(":")
    if kind not in ("resource", "prompt", "tool"):
        kind, glob = "any" if rest == "*" else "named", rest
    chosen = [s for s in servers if globs.matches(server_glob, s)] if named is None else [named]
    patterns = [AccessPattern(server, kind, glob) for server in chosen if glob]
    # People write the name that they see, which may be an alias.
    return patterns + [
        one._replace(glob=servers[one.server][glob])
        for one in patterns
        if kind in ("named", "tool") and glob in servers[one.server]
    ]


def _read_rule(entry: Node, servers: AliasesByServer, variables: Variables) -> AccessRule:
    entry.allow_only(RULE_KEYS)
    given = entry.mapping()
    if ("allow" in given) == ("deny" in given):
        raise entry.error("a rule needs one of `allow` and `deny`", "Give each its own rule")
    if "to" not in given:
        raise entry.error("this rule has no `to`", 'Add whom it is for, or "*" for everybody')
    return AccessRule(
        "allow" in given,
        _read_patterns(given.get("allow") or given["deny"], servers, variables),
        read_principal_tags(given["to"], variables),
        read_condition(given["when"]) if "when" in given else None,
        entry.line,
    )


def _read_patterns(node: Node, servers: AliasesByServer, variables: Variables) -> tuple[AccessPattern, ...]:
    found = []
    for item in node.one_or_more():
        text = variables.text(item).strip()
        patterns = parse_patterns(text, servers)
        if not patterns and text != "*":
            raise _unknown_pattern_error(item, text, servers)
        found += patterns
    return tuple(found)


def _unknown_pattern_error(item: Node, text: str, servers: AliasesByServer) -> Exception:
    server, _, rest = text.partition(_SEPARATOR)
    if not rest or server in servers:
        return item.error(
            f"`{shorten(text, 60)}` names no tool", 'Write SERVER__TOOL, "SERVER__*" or SERVER__resource:URI'
        )
    return item.error(
        f"unknown server `{shorten(server, 60)}`",
        did_you_mean(server, servers) or "Use a name under `servers`, and not a prefix or an alias",
    )
