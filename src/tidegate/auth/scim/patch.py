"""SCIM's PATCH operations, as RFC 7644 defines them and as Entra and Okta send them."""

import re
from dataclasses import dataclass
from typing import Any

from tidegate.auth.scim.errors import ScimError
from tidegate.auth.scim.filters import ScimFilter, parse_filter
from tidegate.auth.scim.schemas import CORE_URN, ENTERPRISE_URN, MEMBERS, ScimAttribute, resolve_path
from tidegate.core.wire.codec import Object

_PATH = re.compile(r"([^\[\]]+)(?:\[(.+)\](?:\.([\w$]+))?)?", re.DOTALL)
_MAX_SCAN_FILTER_CHARS = 100
"""The longest filter that may be tried on every member of a group."""


def get_field(message: Any, name: str) -> Any:
    """Return a field of a message, or None. SCIM's names are case-insensitive."""
    pairs = message.items() if type(message) is dict else ()
    return next((value for key, value in pairs if key.lower() == name.lower()), None)


@dataclass
class ScimPatch:
    """Applies operations to a resource, in place. A group's members are a separate set, since they can be many."""

    _root: ScimAttribute
    _document: Object
    _members: set[str]

    def apply(self, operation: Any) -> None:
        op, path = str(get_field(operation, "op")).lower(), get_field(operation, "path")
        value = get_field(operation, "value")
        if op not in ("add", "replace", "remove"):
            raise ScimError("An operation's `op` must be add, replace or remove.", "invalidSyntax")
        if path:
            self._apply_at_path(op, str(path), value)
        elif op == "remove":
            raise ScimError("A removal needs a `path`.", "noTarget")
        elif type(value) is dict:
            core = get_field(value, CORE_URN + self._root.name)
            for key, part in (value | (core if type(core) is dict else {})).items():
                self._apply_at_path(op, key, part, is_explicit_path=False)
        else:
            raise ScimError("An operation without a `path` needs an object as its `value`.")

    def _apply_at_path(self, op: str, path: str, value: Any, *, is_explicit_path: bool = True) -> None:
        if not (found := _PATH.fullmatch(path.strip())):
            raise ScimError("An operation's `path` is malformed.", "invalidPath")
        # Ignore an attribute that is not stored here: an error would also fail a deactivation in the same request.
        if (attr_path := resolve_path(self._root, found[1])) is None:
            return None
        if any(attribute.is_read_only for attribute in attr_path):
            if is_explicit_path:
                raise ScimError(f"`{attr_path[0].name}` is read-only.", "mutability")
            return None
        value_filter = parse_filter(attr_path[-1], found[2]) if found[2] else None
        if attr_path[0] is MEMBERS:
            if value_filter and _member_ids_in_filter(value_filter) is None and len(found[2]) > _MAX_SCAN_FILTER_CHARS:
                raise ScimError("Name many members with `value eq`, joined by `or`.", "tooMany")
            return self._change_members(op, value_filter, value, is_whole=len(attr_path) == 1 and not found[3])
        if found[3]:
            if (part := attr_path[-1].sub_attribute(found[3])) is None:
                return None
            attr_path.append(part)
        return _apply_change(self._document, attr_path, op, value_filter, value)

    def _change_members(self, op: str, value_filter: ScimFilter | None, value: Any, *, is_whole: bool) -> None:
        if not is_whole:
            raise ScimError("A member can be added or removed, and not changed.", "mutability")
        given, members = member_ids(value), self._members
        if value_filter:
            pairs = _member_ids_in_filter(value_filter) or [(member, value_filter) for member in members]
            members -= {member for member, test in pairs if test.matches({"value": member})}
        elif op != "remove" and value is None:
            raise ScimError("The operation has no `value`.")
        elif op == "replace" or (op == "remove" and value is None):
            members.clear()
        if op != "remove":
            members |= given
        elif not value_filter:
            members -= given  # Entra names the members to remove in `value`.


def _member_ids_in_filter(value_filter: ScimFilter) -> list[tuple[Any, ScimFilter]] | None:
    """Return the only ids that a filter can match, each with its test, or None if the group has to be scanned."""
    options = value_filter.alternatives or [value_filter]
    pairs = [(option.equals["value"], option) for option in options if "value" in option.equals]
    return pairs if len(pairs) == len(options) else None


def member_ids(members: Any) -> set[str]:
    """Return the ids in a `members` value, which may be a list, one member or None."""
    items = members if type(members) is list else [] if members is None else [members]
    ids = [member if type(member) is str else get_field(member, "value") for member in items]
    if not all(type(member) is str and re.fullmatch("[!-~]{1,200}", member) for member in ids):
        raise ScimError("Each member needs an id as its `value`.")
    return set(ids)


def _apply_change(
    container: Object, attr_path: list[ScimAttribute], op: str, value_filter: ScimFilter | None, value: Any
) -> None:
    """Apply one operation at a path. Values that become empty stay until the resource is next normalized."""
    attribute, *rest = attr_path
    if attribute.is_multi_valued and (value_filter or rest):
        _apply_to_items(container.setdefault(attribute.name, []), attr_path, op, value_filter, value)
    elif value_filter and attribute.name != ENTERPRISE_URN:
        if value_filter.matches(container.get(attribute.name, {})):
            _apply_change(container, attr_path, op, None, value)
        elif op != "remove":
            raise ScimError("The path's filter matches nothing.", "noTarget")
    elif rest:
        _apply_change(container.setdefault(attribute.name, {}), rest, op, value_filter, value)
    elif attribute.is_multi_valued:
        items, given = container.get(attribute.name, []), attribute.normalize(value) or []
        if op == "remove":
            unwanted = [item.get("value") for item in given]
            container[attribute.name] = [item for item in items if given and item.get("value") not in unwanted]
        else:
            kept = [item for item in items if op == "add" and item not in given]
            if any(item.get("primary") for item in given):
                kept = [item | {"primary": False} if item.get("primary") else item for item in kept]
            container[attribute.name] = kept + given
    elif op != "remove" and attribute.sub_attributes and type(value) is dict:
        for name, given_part in value.items():
            if part := attribute.sub_attribute(name):
                _apply_change(container.setdefault(attribute.name, {}), [part], op, None, given_part)
    elif op == "remove" or (normalized := attribute.normalize(value)) is None:
        container.pop(attribute.name, None)
    else:
        container[attribute.name] = normalized


def _apply_to_items(
    items: list[Object], attr_path: list[ScimAttribute], op: str, value_filter: ScimFilter | None, value: Any
) -> None:
    attribute, *rest = attr_path
    matching = [item for item in items if value_filter is None or value_filter.matches(item)]
    if not matching and op != "remove":
        # Entra sets `emails[type eq "work"].value` whether or not there is such an address.
        matching = [dict(value_filter.equals) if value_filter else {}]
        if value_filter and not value_filter.matches(matching[0]):
            raise ScimError("The path's filter matches nothing.", "noTarget")
        items += matching
    for item in matching:
        if rest:
            _apply_change(item, rest, op, None, value)
        elif op == "remove":
            item.clear()
        else:
            item |= (attribute.normalize(value) or [{}])[0]
    if any(item.get("primary") for item in matching):
        for item in items:
            if item.get("primary") and item not in matching:
                item["primary"] = False
