"""PATCH, as RFC 7644 has it and as Entra and Okta send it."""

import re
from typing import Any

from tidegate.scim.errors import ScimError
from tidegate.scim.filters import Filter, parse_filter
from tidegate.scim.schemas import CORE, ENTERPRISE, MEMBERS, Attribute, trail_to
from tidegate.wire.codec import Object

_PATH = re.compile(r"([^\[\]]+)(?:\[(.+)\](?:\.([\w$]+))?)?", re.DOTALL)
_LONGEST_SCAN = 100
"""Characters of a filter that has to be tried on every member."""


def field_of(message: Any, name: str) -> Any:
    """Names have no case in SCIM."""
    pairs = message.items() if type(message) is dict else ()
    return next((value for key, value in pairs if key.lower() == name.lower()), None)


class Patch:
    """Changes a resource in place. A group's members are a set beside it, as they can be many."""

    def __init__(self, root: Attribute, document: Object, members: set[str]) -> None:
        self._root = root
        self._document = document
        self._members = members

    def apply(self, operation: Any) -> None:
        verb, path = str(field_of(operation, "op")).lower(), field_of(operation, "path")
        value = field_of(operation, "value")
        if verb not in ("add", "replace", "remove"):
            raise ScimError("An operation's `op` must be add, replace or remove.", "invalidSyntax")
        if path:
            self._at(verb, str(path), value)
        elif verb == "remove":
            raise ScimError("A removal needs a `path`.", "noTarget")
        elif type(value) is dict:
            core = field_of(value, CORE + self._root.name)
            for key, part in (value | (core if type(core) is dict else {})).items():
                self._at(verb, key, part, is_named=False)
        else:
            raise ScimError("An operation without a `path` needs an object as its `value`.")

    def _at(self, verb: str, path: str, value: Any, *, is_named: bool = True) -> None:
        if not (found := _PATH.fullmatch(path.strip())):
            raise ScimError("An operation's `path` is malformed.", "invalidPath")
        # An attribute that is not kept here must not sink a deactivation beside it.
        if (trail := trail_to(self._root, found[1])) is None:
            return None
        if any(one.is_read_only for one in trail):
            if is_named:
                raise ScimError(f"`{trail[0].name}` is read-only.", "mutability")
            return None
        chosen = parse_filter(trail[-1], found[2]) if found[2] else None
        if trail[0] is MEMBERS:
            if chosen and _named_by(chosen) is None and len(found[2]) > _LONGEST_SCAN:
                raise ScimError("Name many members with `value eq`, joined by `or`.", "tooMany")
            return self._change_members(
                verb, chosen, value, is_whole=len(trail) == 1 and not found[3]
            )
        if found[3]:
            if (part := trail[-1].part(found[3])) is None:
                return None
            trail.append(part)
        return _change(self._document, trail, verb, chosen, value)

    def _change_members(
        self, verb: str, chosen: Filter | None, value: Any, *, is_whole: bool
    ) -> None:
        if not is_whole:
            raise ScimError("A member can be added or removed, and not changed.", "mutability")
        given, members = ids_of(value), self._members
        if chosen:
            pairs = _named_by(chosen) or [(one, chosen) for one in members]
            members -= {one for one, test in pairs if test.matches({"value": one})}
        elif verb != "remove" and value is None:
            raise ScimError("The operation has no `value`.")
        elif verb == "replace" or (verb == "remove" and value is None):
            members.clear()
        if verb != "remove":
            members |= given
        elif not chosen:
            members -= given  # Entra names them in `value`.


def _named_by(chosen: Filter) -> list[tuple[Any, Filter]] | None:
    """The only ids that it can match, each with its own test, so that no group is scanned."""
    options = chosen.options or [chosen]
    pairs = [(one.equals["value"], one) for one in options if "value" in one.equals]
    return pairs if len(pairs) == len(options) else None


def ids_of(members: Any) -> set[str]:
    items = members if type(members) is list else [] if members is None else [members]
    ids = [one if type(one) is str else field_of(one, "value") for one in items]
    if not all(type(one) is str and re.fullmatch("[!-~]{1,200}", one) for one in ids):
        raise ScimError("Each member needs an id as its `value`.")
    return set(ids)


def _change(
    holder: Object, trail: list[Attribute], verb: str, chosen: Filter | None, value: Any
) -> None:
    """What becomes empty is left so, and goes when the resource is next shaped."""
    attribute, *rest = trail
    if attribute.is_list and (chosen or rest):
        _change_items(holder.setdefault(attribute.name, []), trail, verb, chosen, value)
    elif chosen and attribute.name != ENTERPRISE:
        if chosen.matches(holder.get(attribute.name, {})):
            _change(holder, trail, verb, None, value)
        elif verb != "remove":
            raise ScimError("The path's filter matches nothing.", "noTarget")
    elif rest:
        _change(holder.setdefault(attribute.name, {}), rest, verb, chosen, value)
    elif attribute.is_list:
        items, given = holder.get(attribute.name, []), attribute.shaped(value) or []
        if verb == "remove":
            unwanted = [one.get("value") for one in given]
            holder[attribute.name] = [
                one for one in items if given and one.get("value") not in unwanted
            ]
        else:
            kept = [one for one in items if verb == "add" and one not in given]
            if any(one.get("primary") for one in given):
                kept = [one | {"primary": False} if one.get("primary") else one for one in kept]
            holder[attribute.name] = kept + given
    elif verb != "remove" and attribute.parts and type(value) is dict:
        for name, given_part in value.items():
            if part := attribute.part(name):
                _change(holder.setdefault(attribute.name, {}), [part], verb, None, given_part)
    elif verb == "remove" or (shaped := attribute.shaped(value)) is None:
        holder.pop(attribute.name, None)
    else:
        holder[attribute.name] = shaped


def _change_items(
    items: list[Object], trail: list[Attribute], verb: str, chosen: Filter | None, value: Any
) -> None:
    attribute, *rest = trail
    matching = [item for item in items if chosen is None or chosen.matches(item)]
    if not matching and verb != "remove":
        # Entra sets `emails[type eq "work"].value` whether or not there is such an address.
        matching = [dict(chosen.equals) if chosen else {}]
        if chosen and not chosen.matches(matching[0]):
            raise ScimError("The path's filter matches nothing.", "noTarget")
        items += matching
    for item in matching:
        if rest:
            _change(item, rest, verb, None, value)
        elif verb == "remove":
            item.clear()
        else:
            item |= (attribute.shaped(value) or [{}])[0]
    if any(item.get("primary") for item in matching):
        for item in items:
            if item.get("primary") and item not in matching:
                item["primary"] = False
