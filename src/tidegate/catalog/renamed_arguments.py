"""Renaming of the properties and enum values that cannot be listed as their server has them, and the way back.

A model's API refuses a whole request for one property named `filter[id]`, and invisible characters are stripped from
everything that is listed.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from operator import is_
from typing import Any

from tidegate.catalog.public_names import PARAMETER_NAME, safe_name
from tidegate.catalog.schema import references, tree
from tidegate.catalog.schema.document import SchemaDocument
from tidegate.catalog.schema.positions import SchemaPosition, declared_names, string_choices
from tidegate.core.wire.codec import Object
from tidegate.security import scan

_MAX_NAME_LENGTH = 64
_KEYED_BY_NAME = ("properties", "dependentRequired", "dependentSchemas", "dependencies")


class DuplicateArgument(Exception):
    """An argument was given under both its listed name and the server's. The message is for the model."""


class ArgumentRenaming:
    """The mapping between the listed names and the server's own, for one repaired input schema."""

    def __init__(self, schema: Object) -> None:
        self.schema = schema
        nodes = list(tree.walk(schema))
        self.listed_names = _assign_listed_names({name for node in nodes for name in declared_names(node)})
        """The listed name of each renamed property, by the server's own name."""
        self._upstream_names = {listed: upstream for upstream, listed in self.listed_names.items()}
        self._upstream_choices: dict[str, set[str]] = {}
        choices = [text for node in nodes for text in string_choices(node)]
        for upstream, listed in zip(choices, scan.strip_invisible(choices), strict=True):
            if listed != upstream:
                self._upstream_choices.setdefault(listed, set()).add(upstream)

    @property
    def is_identity(self) -> bool:
        return not (self.listed_names or self._upstream_choices)

    def listed_schema(self) -> Object:
        """Return the schema that clients see, with the properties renamed."""
        if not self.listed_names:
            return self.schema
        schema = _rename_properties(self.schema, self.listed_names)
        for node in tree.walk(schema):
            for listed, member in node.get("properties", {}).items():
                # Renaming erases a name in a non-Latin script, and it may be the model's only clue, so the description
                # keeps it.
                if not (upstream := scan.strip_invisible(self._upstream_names.get(listed, ""))).isascii():
                    member["description"] = f"{upstream}: {member.get('description', '')}".rstrip(": ")
        return schema

    def to_upstream_arguments(self, arguments: Object) -> Object:
        """Restore the server's names and enum values. Return the same object if the arguments use no renamed one.

        Raises `DuplicateArgument`.
        """
        restored: Object = self._restore(arguments, SchemaPosition([self._linked_schema.root]), {})
        return restored

    def path_as_sent(self, path: Iterable[str], arguments: Any) -> tuple[str, ...]:
        """Translate a path of upstream names into the keys that the arguments use. Each step may use either name."""
        steps = []
        for upstream in path:
            members = arguments if type(arguments) is dict else {}
            steps.append(upstream if upstream in members else self.listed_names.get(upstream, upstream))
            arguments = members.get(steps[-1])
        return tuple(steps)

    def _restore(self, value: Any, position: SchemaPosition, is_affected: dict[SchemaPosition, bool]) -> Any:
        if position not in is_affected:
            is_affected[position] = not self._affected_nodes.isdisjoint(map(id, position.nodes))
        if not is_affected[position]:
            return value
        if type(value) is str and value in self._upstream_choices and value not in position.choices:
            candidates = self._upstream_choices[value] & position.choices
            return candidates.pop() if len(candidates) == 1 else value
        if type(value) is list:
            items = [self._restore(v, position.item(i), is_affected) for i, v in enumerate(value)]
            return value if all(map(is_, items, value)) else items
        if type(value) is not dict:
            return value
        members = {}
        for key, member in value.items():
            upstream = self._upstream_names.get(key)
            if upstream is None or upstream not in position.names:
                upstream = key
            elif upstream in value:
                raise DuplicateArgument(f"`{key}` is given twice, under two names. Use only that one.")
            members[upstream] = self._restore(member, position.member(upstream), is_affected)
        is_same = members.keys() == value.keys() and all(map(is_, members.values(), value.values()))
        return value if is_same else members

    @cached_property
    def _linked_schema(self) -> SchemaDocument:
        document = SchemaDocument(self.schema)
        references.resolve_refs(document, "$id")
        return document

    @cached_property
    def _affected_nodes(self) -> set[int]:
        """The ids of the subschemas at or under which something is renamed. Restoring skips all others."""
        changed = set(self.listed_names).union(*self._upstream_choices.values())
        nodes = list(tree.walk(self._linked_schema.root, tree.applied_schemas))
        affected = [node for node in nodes if not changed.isdisjoint(declared_names(node) + string_choices(node))]
        return tree.ancestor_ids(affected, nodes)


def renaming_of(schema: Object) -> ArgumentRenaming | None:
    """Return the renaming that a schema needs, or None if it needs none."""
    return None if (renaming := ArgumentRenaming(schema)).is_identity else renaming


def _assign_listed_names(names: set[str]) -> dict[str, str]:
    listed, taken = {}, set(names)
    for upstream in sorted(name for name in names if not PARAMETER_NAME.fullmatch(name)):
        name = visible = scan.strip_invisible(upstream)
        if not PARAMETER_NAME.fullmatch(name):
            name = safe_name(visible, _MAX_NAME_LENGTH)
        while name in taken:
            name = safe_name(visible, _MAX_NAME_LENGTH, salt=upstream + name)
        listed[upstream] = name
        taken.add(name)
    return listed


def _rename_properties(schema: Object, new_names: Mapping[str, str]) -> Object:
    document = SchemaDocument(schema)
    references.resolve_refs(document, "$id")  # A reference may lead through a key that changes.
    for node in document.nodes:
        lists = [node.get("required")]
        for keyword in node.keys() & _KEYED_BY_NAME:
            node[keyword] = {new_names.get(key, key): value for key, value in node[keyword].items()}
            lists += node[keyword].values()
        for names in lists:
            if isinstance(names, list):
                names[:] = [new_names.get(name, name) for name in names]
    references.rewrite_pointers(document)
    return references.to_plain_json(document)
