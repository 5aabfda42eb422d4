"""Rewriting every string of a JSON value, copying only the parts that change."""

from collections.abc import Callable
from typing import Any

from tidegate.core.wire.codec import Object
from tidegate.security.scan.invisible import escape_controls, has_only_strays, strip_text

# A file's name may hold a stray character, and could not be asked for without it.
_URI_FIELDS = frozenset({"uri", "uriTemplate"})


def map_strings(value: Any, replace: Callable[[str, str], str], field: str = "") -> Any:
    """Apply `replace` to each string and key, passing it also the field that the string is under.

    `replace` returns the same object to leave a string alone. Keys that would become equal are numbered.
    """
    if isinstance(value, str):
        return replace(value, field)
    if not isinstance(value, dict | list):
        return value
    parts: dict[Any, Any] = {}
    is_changed = False
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        name: Any = key
        new = map_strings(item, replace, key if type(key) is str else field)
        if type(key) is str and (name := replace(key, "")) is not key:
            while name in parts or name in value:
                name += f"~{len(parts)}"
        is_changed |= name is not key or new is not item
        parts[name] = new
    if not is_changed:
        return value
    return parts if isinstance(value, dict) else list(parts.values())


class InvisibleStripper:
    """Removes from a JSON value every character that a person would not see, and records what it changed."""

    def __init__(self) -> None:
        self.changes: dict[str, str] = {}
        """Maps each string that had something to strip to what is left of it."""

    def strip(self, value: Any) -> Any:
        # Plain loops in one method, so that a level of nesting costs one frame.
        if isinstance(value, str):
            return self._strip_text(value)
        if isinstance(value, list):
            items = value
            for index, item in enumerate(value):
                if (new := self.strip(item)) is not item:
                    items = list(value) if items is value else items
                    items[index] = new
            return items
        if not isinstance(value, dict):
            return value
        fields = value
        for key, item in value.items():
            new = self.strip(item)
            if key == "pattern" and new is not item and isinstance(item, str):
                new = strip_text(escape_controls(item))
            if new is item or (key in _URI_FIELDS and isinstance(item, str) and has_only_strays(item, new)):
                continue
            fields = dict(value) if fields is value else fields
            fields[key] = new
        return self._strip_keys(fields)

    def _strip_text(self, text: str) -> str:
        if text in self.changes:
            return self.changes[text]
        if (rest := strip_text(text)) is not text:
            self.changes[text] = rest
        return rest

    def _strip_keys(self, fields: Object) -> Object:
        names: dict[str, str] = {}
        taken: set[str] = set()
        for key in fields:
            if not isinstance(key, str) or (name := self._strip_text(key)) is key:
                continue
            if (name in fields or name in taken) and has_only_strays(key, name):
                continue
            while name in fields or name in taken:
                name += f"~{len(taken) + 1}"
            names[key] = name
            taken.add(name)
        return {names.get(key, key): item for key, item in fields.items()} if names else fields
