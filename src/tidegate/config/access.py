"""`access` and `profiles`: who may use what."""

from collections.abc import Collection
from difflib import get_close_matches

from tidegate.config.conditions import read_condition
from tidegate.config.document import Node
from tidegate.config.model import Pattern, Rule
from tidegate.config.variables import Variables
from tidegate.core import globs
from tidegate.core.text import shortened

_SEPARATOR = "__"
_WHO = ("user", "group", "client")


def read_rules(section: Node, servers: Collection[str], variables: Variables) -> tuple[Rule, ...]:
    entries = [] if section.kind == "null" else section.items()
    return tuple(_rule(entry, servers, variables) for entry in entries)


def read_profiles(
    section: Node, servers: Collection[str], variables: Variables
) -> dict[str, tuple[Pattern, ...]]:
    for profile in section.members():
        if not profile.name or "/" in profile.name:
            raise profile.error("this profile's name cannot be part of a path", "Choose another")
    return {name: _patterns(node, servers, variables) for name, node in section.mapping().items()}


def read_people(node: Node, variables: Variables) -> frozenset[str]:
    """Each as `Principal.tags` has it."""
    tags = set()
    for item in node.one_or_more():
        # `- group: support`, with a space, is how YAML users will write `group:support`.
        if item.kind == "mapping" and len(members := item.members()) == 1:
            text = f"{members[0].name}:{variables.text(members[0])}"
        else:
            text = variables.text(item).strip()
        kind, _, name = text.partition(":")
        if text != "*" and (kind not in _WHO or not name.strip() or "*" in name):
            raise item.error(
                f"`{shortened(text, 60)}` names nobody",
                'Write user:NAME, group:NAME, client:ID or "*"',
            )
        name = name.strip() if kind == "client" else name.strip().lower()
        tags.add("*" if text == "*" else f"{kind}:{name}")
    return frozenset(tags)


def parse_patterns(text: str, servers: Collection[str]) -> list[Pattern]:
    """One for each server that the text names. A server's own name may hold the separator."""
    if text == "*":
        return [Pattern(server, "any", "*") for server in servers]
    named = max((s for s in servers if text.startswith(s + _SEPARATOR)), key=len, default=None)
    which = text.partition(_SEPARATOR)[0] if named is None else named
    rest = text[len(which + _SEPARATOR) :]
    kind, _, glob = rest.partition(":")
    if kind not in ("resource", "prompt", "tool"):
        kind, glob = "any" if rest == "*" else "named", rest
    chosen = [s for s in servers if globs.matches(which, s)] if named is None else [named]
    return [Pattern(server, kind, glob) for server in chosen if glob]


def _rule(entry: Node, servers: Collection[str], variables: Variables) -> Rule:
    entry.allow_only(("allow", "deny", "to", "when"))
    given = entry.mapping()
    if ("allow" in given) == ("deny" in given):
        raise entry.error("a rule needs one of `allow` and `deny`", "Give each its own rule")
    if "to" not in given:
        raise entry.error("this rule has no `to`", 'Add whom it is for, or "*" for everybody')
    return Rule(
        "allow" in given,
        _patterns(given.get("allow") or given["deny"], servers, variables),
        read_people(given["to"], variables),
        read_condition(given["when"]) if "when" in given else None,
        entry.line,
    )


def _patterns(node: Node, servers: Collection[str], variables: Variables) -> tuple[Pattern, ...]:
    found = []
    for item in node.one_or_more():
        text = variables.text(item).strip()
        patterns = parse_patterns(text, servers)
        if not patterns and text != "*":
            raise _unknown(item, text, servers)
        found += patterns
    return tuple(found)


def _unknown(item: Node, text: str, servers: Collection[str]) -> Exception:
    server, _, rest = text.partition(_SEPARATOR)
    if not rest or server in servers:
        return item.error(
            f"`{shortened(text, 60)}` names no tool",
            'Write SERVER__TOOL, "SERVER__*" or SERVER__resource:URI',
        )
    nearest = get_close_matches(server, servers, n=1)
    return item.error(
        f"unknown server `{shortened(server, 60)}`",
        f"Did you mean `{nearest[0]}`? Correct it"
        if nearest
        else "Use a name under `servers`, and not a prefix or an alias",
    )
