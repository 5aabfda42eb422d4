"""Properties and choices that are listed otherwise than their server has them, and the way back.

A model's API refuses a whole request for one property named `filter[id]`, and invisible characters
are stripped from all that is listed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from operator import is_
from typing import Any

from tidegate import scan
from tidegate.catalog.naming import PARAMETER_NAME, plain_name
from tidegate.catalog.schema import references, tree
from tidegate.catalog.schema.document import Document
from tidegate.catalog.schema.positions import Position, choices_in, names_in
from tidegate.wire.codec import Object

_LONGEST_NAME = 64
_KEYED_BY_NAME = ("properties", "dependentRequired", "dependentSchemas", "dependencies")


class GivenTwice(Exception):
    """An argument has both its names. The message is for the model."""


class Renaming:
    """Of one repaired input schema, which has the server's own names."""

    def __init__(self, schema: Object) -> None:
        self.schema = schema
        nodes = list(tree.walk(schema))
        self.names = _listed_names({name for node in nodes for name in names_in(node)})
        """The listed names of properties, by the server's own."""
        self._own_names = {listed: own for own, listed in self.names.items()}
        self._own_choices: dict[str, set[str]] = {}
        choices = [text for node in nodes for text in choices_in(node)]
        for own, listed in zip(choices, scan.sanitised(choices), strict=True):
            if listed != own:
                self._own_choices.setdefault(listed, set()).add(own)

    @property
    def changes_nothing(self) -> bool:
        return not (self.names or self._own_choices)

    def listed_schema(self) -> Object:
        if not self.names:
            return self.schema
        schema = _with_names(self.schema, self.names)
        for node in tree.walk(schema):
            for listed, member in node.get("properties", {}).items():
                # Nothing is left of a name in another script, and it may be all that a model has.
                if not (own := scan.sanitised(self._own_names.get(listed, ""))).isascii():
                    member["description"] = f"{own}: {member.get('description', '')}".rstrip(": ")
        return schema

    def own_arguments(self, arguments: Object) -> Object:
        """The same object if it uses no listed name. Raises `GivenTwice`."""
        own: Object = self._restored(arguments, Position([self._linked.root]), {})
        return own

    def path_as_sent(self, path: Iterable[str], arguments: Any) -> tuple[str, ...]:
        """A caller may use either name at each step."""
        steps = []
        for own in path:
            members = arguments if type(arguments) is dict else {}
            steps.append(own if own in members else self.names.get(own, own))
            arguments = members.get(steps[-1])
        return tuple(steps)

    def _restored(self, value: Any, position: Position, is_affected: dict[Position, bool]) -> Any:
        if position not in is_affected:
            is_affected[position] = not self._affected.isdisjoint(map(id, position.nodes))
        if not is_affected[position]:
            return value
        if type(value) is str and value in self._own_choices and value not in position.choices:
            meant = self._own_choices[value] & position.choices
            return meant.pop() if len(meant) == 1 else value
        if type(value) is list:
            items = [self._restored(v, position.item(i), is_affected) for i, v in enumerate(value)]
            return value if all(map(is_, items, value)) else items
        if type(value) is not dict:
            return value
        members = {}
        for key, member in value.items():
            own = self._own_names.get(key)
            if own is None or own not in position.names:
                own = key
            elif own in value:
                raise GivenTwice(f"`{key}` is given twice, under two names. Use only that one.")
            members[own] = self._restored(member, position.member(own), is_affected)
        is_same = members.keys() == value.keys() and all(map(is_, members.values(), value.values()))
        return value if is_same else members

    @cached_property
    def _linked(self) -> Document:
        document = Document(self.schema)
        references.link(document, "$id")
        return document

    @cached_property
    def _affected(self) -> set[int]:
        """The subschemas at or under which something is listed otherwise. Others are skipped."""
        changed = set(self.names).union(*self._own_choices.values())
        start: Object = {}
        users = defaultdict(list)
        for node in tree.walk(self._linked.root, tree.applied):
            for part in tree.applied(node):
                users[id(part)].append(node)
            if not changed.isdisjoint((*names_in(node), *choices_in(node))):
                users[id(start)].append(node)
        return set(map(id, tree.walk(start, lambda node: users[id(node)]))) - {id(start)}


def renaming_of(schema: Object) -> Renaming | None:
    return None if (renaming := Renaming(schema)).changes_nothing else renaming


def _listed_names(names: set[str]) -> dict[str, str]:
    listed, taken = {}, set(names)
    for own in sorted(name for name in names if not PARAMETER_NAME.fullmatch(name)):
        name = visible = scan.sanitised(own)
        if not PARAMETER_NAME.fullmatch(name):
            name = plain_name(visible, _LONGEST_NAME)
        while name in taken:
            name = plain_name(visible, _LONGEST_NAME, salt=own + name)
        listed[own] = name
        taken.add(name)
    return listed


def _with_names(schema: Object, new: Mapping[str, str]) -> Object:
    document = Document(schema)
    references.link(document, "$id")  # A reference may lead through a key that changes.
    for node in document.nodes:
        lists = [node.get("required")]
        for keyword in node.keys() & _KEYED_BY_NAME:
            node[keyword] = {new.get(key, key): one for key, one in node[keyword].items()}
            lists += node[keyword].values()
        for names in lists:
            if isinstance(names, list):
                names[:] = [new.get(name, name) for name in names]
    references.repoint(document)
    return references.unlink(document)
