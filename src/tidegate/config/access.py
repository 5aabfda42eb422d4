"""The `access` and `profiles` sections: who may use which tools, prompts and resources."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tidegate.config.conditions import Condition, read_condition
from tidegate.config.document import Node, did_you_mean
from tidegate.config.schema import SCALAR, either, list_of, mapping_of, matching, one_of_keys, one_or_more
from tidegate.config.section import Key, Keys
from tidegate.config.servers import ServerConfig
from tidegate.config.values import set_of, value_type
from tidegate.config.variables import Variables
from tidegate.core import globs
from tidegate.core.principal import fold_case
from tidegate.core.text import shorten

_SEPARATOR = "__"
_PRINCIPAL_KINDS = ("user", "group", "client")

AliasesByServer = Mapping[str, Mapping[str, str]]
"""For each server's name, a map from its tools' aliases to their own names."""


class AccessPattern(NamedTuple):
    """Selects items of one server by name or URI."""

    server: str
    kind: str
    """`any`, `resource`, `tool`, `prompt`, or `named` for both tools and prompts."""
    glob: str


@dataclass(frozen=True, eq=False)
class AccessRule:
    """One `allow` or `deny` rule of `access`."""

    allows: bool
    patterns: tuple[AccessPattern, ...]
    to: frozenset[str]
    """The principal tags that it applies to."""
    when: Condition | None
    line: int


_TAG_TEXT = matching(rf"\*|({'|'.join(_PRINCIPAL_KINDS)}):.+", "*", "user:NAME", "group:NAME", "client:ID")
_TAG_MAPPING = mapping_of(SCALAR) | {"propertyNames": {"enum": list(_PRINCIPAL_KINDS)}, "maxProperties": 1}


@value_type(either(_TAG_TEXT, _TAG_MAPPING))
def principal_tag(node: Node, variables: Variables) -> str:
    """A user, a group, a client or `*`, spelled as in `Principal.tags`."""
    # People write `- group: support`, with a space, which YAML takes for a mapping.
    if node.kind == "mapping" and len(members := node.members()) == 1:
        text = f"{members[0].name}:{variables.text(members[0])}"
    else:
        text = variables.text(node).strip()
    if text == "*":
        return text
    kind, _, name = text.partition(":")
    if kind not in _PRINCIPAL_KINDS or not (name := name.strip()) or "*" in name:
        raise node.error(f"`{shorten(text, 60)}` names nobody", 'Write user:NAME, group:NAME, client:ID or "*"')
    return f"{kind}:{name if kind == 'client' else fold_case(name)}"


PRINCIPAL_TAGS = set_of(principal_tag)

_PATTERNS_SCHEMA = one_or_more(matching(r"\*|.+__.+", "SERVER__TOOL", "SERVER__*", "SERVER__resource:URI"))
_RULE_KEYS = Keys(
    allow=Key(_PATTERNS_SCHEMA, "What the rule allows."),
    deny=Key(_PATTERNS_SCHEMA, "What the rule denies, whatever other rules allow."),
    to=Key(PRINCIPAL_TAGS, "Whom the rule is for.", required=True),
    when=Key(SCALAR, "A CEL condition over args, user, client and tool."),
)
RULES_SCHEMA = list_of(_RULE_KEYS.schema() | one_of_keys("allow", "deny"))
PROFILES_SCHEMA = mapping_of(_PATTERNS_SCHEMA)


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


def with_denied_names(servers: Mapping[str, ServerConfig], rules: Iterable[AccessRule]) -> dict[str, ServerConfig]:
    """Fill in each server's `denied_names` from the rules."""
    denied = [pattern for rule in rules if not rule.allows for pattern in rule.patterns]
    named = [pattern for pattern in denied if pattern.kind in ("named", "tool") and "*" not in pattern.glob]
    return {
        name: replace(server, denied_names=frozenset(p.glob for p in named if p.server == name))
        for name, server in servers.items()
    }


def parse_patterns(text: str, servers: AliasesByServer) -> list[AccessPattern]:
    """Parse `SERVER__NAME` into a pattern for each server that it matches. A server's name may itself hold `__`."""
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
    aliased = [pattern for pattern in patterns if kind in ("named", "tool") and glob in servers[pattern.server]]
    return patterns + [pattern._replace(glob=servers[pattern.server][glob]) for pattern in aliased]


def _read_rule(entry: Node, servers: AliasesByServer, variables: Variables) -> AccessRule:
    entry.allow_only(_RULE_KEYS)
    given = entry.mapping()
    if ("allow" in given) == ("deny" in given):
        raise entry.error("a rule needs one of `allow` and `deny`", "Give each its own rule")
    if "to" not in given:
        raise entry.error("this rule has no `to`", 'Add whom it is for, or "*" for everybody')
    patterns = _read_patterns(given.get("allow") or given["deny"], servers, variables)
    tags = PRINCIPAL_TAGS.read(given["to"], variables)
    condition = read_condition(given["when"]) if "when" in given else None
    return AccessRule("allow" in given, patterns, tags, condition, entry.line)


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
        cause = f"`{shorten(text, 60)}` names no tool"
        return item.error(cause, 'Write SERVER__TOOL, "SERVER__*" or SERVER__resource:URI')
    remedy = did_you_mean(server, servers) or "Use a name under `servers`, and not a prefix or an alias"
    return item.error(f"unknown server `{shorten(server, 60)}`", remedy)
