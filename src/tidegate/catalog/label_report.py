"""A server's tools with their labels, as `tidegate labels` reports them."""

from collections.abc import Iterable
from difflib import get_close_matches

from tidegate.catalog.catalog import CatalogEntry
from tidegate.catalog.schema import tree
from tidegate.config import Config
from tidegate.config.guard import GuardMode
from tidegate.core.labels import Effect, LabelSource
from tidegate.core.text import join_limited, redact
from tidegate.core.wire.codec import Object

_SAME_VALUE_KEYWORDS = tree.IN_PLACE_APPLICATORS | {"items", "prefixItems"}


def label_rows(config: Config, tools: Iterable[CatalogEntry]) -> list[Object]:
    """One for each tool. A server may repeat a secret even in a name, so those are hidden."""
    is_strict = config.guard.mode is GuardMode.STRICT

    def row(tool: CatalogEntry) -> Object:
        labels, secrets = tool.labels, config.servers[tool.subject.server].secrets
        is_unconfirmed = is_strict and labels.source is LabelSource.INFERRED
        return {
            "name": redact(str(tool.subject), secrets),
            "server": tool.subject.server,
            "tool": redact(tool.name, secrets),
            "public_name": redact(tool.public_name, secrets),
            "effect": labels.effect,
            "counts_as": Effect.CHANGE if is_unconfirmed else labels.effect,
            "destinations": [redact(one, secrets) for one in labels.destinations or ()],
            "reads": sorted(labels.reads or ()),
            "approve": labels.needs_approval,
            "source": labels.source,
            "reason": redact(labels.reason, secrets),
            "doubtful": labels.is_doubtful,
        }

    return list(map(row, tools))


def destination_error(tool: CatalogEntry, destination: str) -> str | None:
    """Why this path names no argument of the tool. An object that declares none takes any name."""
    root = tool.upstream_schema
    for path in destination.split("+"):
        schemas, rest = [root], path
        while rest:
            parts = [part for one in schemas for part in _schemas_for_value(one, root)]
            declared = [one for part in parts for one in part.get("properties", {}).items()]
            # As in the guard, case does not count, and a name may have a dot in it.
            fits = [one for one in declared if f"{rest}.".casefold().startswith(f"{one[0]}.".casefold())]
            if fits:
                longest = max(len(name) for name, _ in fits)
                schemas = [one for name, one in fits if len(name) == longest and isinstance(one, dict)]
                rest = rest[longest + 1 :]
            elif declared or any(map(_is_closed, parts)):
                return _unknown_argument_message(path, rest, [name for name, _ in declared])
            else:
                break
    return None


def _schemas_for_value(schema: Object, root: Object) -> Iterable[Object]:
    """The schema, its alternatives, what it refers to, and the items of a list."""

    def edges(node: Object) -> list[Object]:
        found = [child for _, child in tree.children(node, _SAME_VALUE_KEYWORDS)]
        if isinstance(reference := node.get("$ref"), str) and reference.startswith("#"):
            target = root
            for step in reference.split("/")[1:]:
                inner = target.get(step.replace("~1", "/").replace("~0", "~"))
                target = inner if isinstance(inner, dict) else {}
            found.append(target)
        return found

    return tree.walk(schema, edges)


def _is_closed(schema: Object) -> bool:
    is_scalar = schema.get("type") in ("string", "number", "integer", "boolean")
    return is_scalar or schema.get("additionalProperties") is False


def _unknown_argument_message(path: str, rest: str, names: list[str]) -> str:
    prefix, names = path.removesuffix(rest), list(dict.fromkeys(names))
    if nearest := get_close_matches(rest.partition(".")[0], names, 1):
        return f"has no argument `{path}`. Did you mean `{prefix}{nearest[0]}`?"
    known = join_limited(names, 20, lambda name: prefix + name)
    return f"has no argument `{path}`." + (f" It has: {known}." if known else "")
