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
    """Return a row for each tool. Secrets are redacted, since a server may repeat one even in a name."""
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
            "destinations": [redact(path, secrets) for path in labels.destinations or ()],
            "reads": sorted(labels.reads or ()),
            "approve": labels.needs_approval,
            "source": labels.source,
            "reason": redact(labels.reason, secrets),
            "doubtful": labels.is_doubtful,
        }

    return list(map(row, tools))


def destination_error(tool: CatalogEntry, destination: str) -> str | None:
    """Explain why a configured destination names no argument of the tool, or return None if it does.

    An object that declares no properties accepts any name.
    """
    root = tool.upstream_schema
    for path in destination.split("+"):
        schemas, rest = [root], path
        while rest:
            parts = [part for schema in schemas for part in _schemas_for_value(schema, root)]
            declared = [pair for part in parts for pair in part.get("properties", {}).items()]
            # As in the guard, case does not count, and a name may have a dot in it.
            fits = [(name, sub) for name, sub in declared if f"{rest}.".casefold().startswith(f"{name}.".casefold())]
            if fits:
                longest = max(len(name) for name, _ in fits)
                schemas = [sub for name, sub in fits if len(name) == longest and isinstance(sub, dict)]
                rest = rest[longest + 1 :]
            elif declared or any(map(_is_closed, parts)):
                return _unknown_argument_message(path, rest, [name for name, _ in declared])
            else:
                break
    return None


def _schemas_for_value(schema: Object, root: Object) -> Iterable[Object]:
    """Yield the schema, its alternatives, the targets of its references, and the schemas of its array items."""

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
