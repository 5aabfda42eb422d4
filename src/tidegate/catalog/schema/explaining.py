"""Validation errors in words from which a model can correct its call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import TYPE_CHECKING, Any

from tidegate import scan
from tidegate.catalog.schema.mending import type_names
from tidegate.catalog.schema.tree import conjoined, plain, target_of, walk
from tidegate.core.text import printable, shortened, some_of
from tidegate.wire.codec import Object, encode

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

MAX_PROBLEMS = 8
MAX_SENTENCE = 400

_MAX_ECHOED = 40
_MAX_CHOICES = 20
_EXPECTATIONS = {
    "const": "must be {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "minItems": "must have a length of at least {}",
    "maxItems": "must have a length of at most {}",
    "minProperties": "must have at least {} properties",
    "maxProperties": "must have at most {} properties",
    "pattern": "must match the pattern {}",
    "uniqueItems": "must not repeat an item",
    "contains": "must have enough items that match {}",
    "minContains": "must have at least {} items that match its `contains` schema",
    "maxContains": "must have at most {} items that match its `contains` schema",
    "not": "must not match {}",
}


def explain(root: Object, errors: Iterable["ValidationError"], listed: Mapping[str, str]) -> str:
    """`listed` has the names that a model knows properties by, where they are not the server's."""
    sentences: dict[str, None] = {}
    for sentence in _Wording(root, listed).sentences(errors):
        if len(sentences) == MAX_PROBLEMS:
            return " ".join([*sentences, "There are more problems."])
        sentences[shortened(printable(sentence), MAX_SENTENCE) + "."] = None
    return " ".join(sentences)


class _Wording:
    def __init__(self, root: Object, listed: Mapping[str, str]) -> None:
        self._root = root
        self._listed = listed

    def sentences(self, errors: Iterable["ValidationError"]) -> Iterator[str]:
        for error in errors:
            node, keyword = origin(self._root, error)
            path, kind = error.instance_path, error.kind.name
            details: Object = error.kind.as_dict()
            if kind == "required":
                name = details["property"]
                yield f"{self._subject([*path, name])} is required{self._hint(node, name)}"
            elif "unexpected" in details and kind.endswith("Properties"):
                for name in details["unexpected"][: MAX_PROBLEMS + 1]:
                    subject = self._subject([*path, name])
                    yield f"{subject} is not allowed{self._known_names(node, name)}"
            elif kind in ("anyOf", "oneOf"):
                yield from self._alternatives(error, node.get(kind, []), details.get("context", []))
            elif kind == "propertyNames":
                rule = self._json(node.get(kind), 200)
                yield f"{self._subject(path)} may only have property names that match {rule}"
            else:
                expected, given = self._expectation(node, keyword), self._given(error.instance)
                yield f"{self._subject(path)} {expected} (got {given})"

    def _alternatives(
        self, error: "ValidationError", branches: list[Any], failures: list[Any]
    ) -> Iterator[str]:
        subject = self._subject(error.instance_path)
        if not all(failures):
            forms = " or ".join(map(self._form, branches[:_MAX_CHOICES]))
            yield f"{subject} must match exactly one of these, not several: {forms}"
            return
        # A branch for another type, or with another tag, is not the one that the caller meant.
        depth = len(error.instance_path)
        typed = [found for found in failures if not _fails(found, depth, ("type", "const", "enum"))]
        meant = [found for found in typed if not _fails(found, depth + 1, ("const",))] or typed
        if len(meant) == 1:
            yield from self.sentences(meant[0])
        elif meant:
            fixes = (" and ".join(islice(self.sentences(found), 2)) for found in meant[:4])
            yield f"{subject} must match one of several forms: either {', or '.join(fixes)}"
        else:
            forms = " or ".join(dict.fromkeys(map(self._form, branches[:_MAX_CHOICES])))
            yield f"{subject} must be {forms} (got {self._given(error.instance)})"

    def _expectation(self, node: Object, keyword: str) -> str:
        if keyword == "type":
            return f"must be {_types(node)}"
        if keyword == "enum":
            return f"must be one of {self._choices(node[keyword])}"
        if keyword == "not" and (branches := opaque_alternatives(node)):
            return f"must be {' or '.join(map(self._form, branches[:_MAX_CHOICES]))}"
        if keyword in _EXPECTATIONS and node.get(keyword, {}) != {}:
            value = node[keyword]
            return _EXPECTATIONS[keyword].format(
                value if keyword == "pattern" else self._json(value, 200)
            )
        return "is not allowed"

    def _form(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return "anything" if schema else "nothing"
        for node in walk(schema, conjoined):
            if "const" in node or "enum" in node:
                return self._choices([node["const"]] if "const" in node else node["enum"])
            if node.get("required"):
                return f"an object with {self._names(node['required'])}"
            if "type" in node:
                items = node.get("items")
                each = (
                    f" (each item {_types(items)})"
                    if isinstance(items, dict) and "type" in items
                    else ""
                )
                return _types(node) + each
        return self._json(schema, 100)

    def _hint(self, node: Object, name: str) -> str:
        schema = node.get("properties", {}).get(name)
        if not isinstance(schema, dict) or not schema:
            return ""
        return f" ({' or '.join(map(self._form, schema.get('anyOf', [schema])[:_MAX_CHOICES]))})"

    def _known_names(self, node: Object, name: str) -> str:
        known = [self._listed.get(own, own) for own in node.get("properties", ())]
        if close := get_close_matches(name[:_MAX_ECHOED], known[:200], n=1):
            return f"; the nearest name is {self._names(close)}"
        return f"; the names are {self._names(known)}" if known else ""

    def _names(self, names: list[str]) -> str:
        return some_of(names, _MAX_CHOICES, lambda name: f"`{self._name(name)}`")

    def _choices(self, values: list[Any]) -> str:
        return some_of(values, _MAX_CHOICES, lambda value: self._json(value, 60))

    def _subject(self, path: Sequence[str | int]) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{self._name(step)}" for step in path)
        return f"`{shortened(''.join(steps).removeprefix('.'), 150)}`" if path else "The arguments"

    def _given(self, value: Any) -> str:
        if isinstance(value, dict):
            return "an object"
        if isinstance(value, list):
            return f"an array of length {len(value):,}"
        if isinstance(value, str) and len(value) > _MAX_ECHOED:
            return f"a string of length {len(value):,}"
        return self._json(value, _MAX_ECHOED + 2)

    def _json(self, value: Any, limit: int) -> str:
        return shortened(encode(scan.sanitised(self._as_listed(plain(value)))).decode(), limit)

    def _name(self, own: str) -> str:
        return shortened(self._listed.get(own, own), 64)

    def _as_listed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._listed.get(key, key): self._as_listed(one) for key, one in value.items()}
        return [self._as_listed(one) for one in value] if isinstance(value, list) else value


def _fails(errors: list["ValidationError"], depth: int, kinds: tuple[str, ...]) -> bool:
    return any(len(error.instance_path) == depth and error.kind.name in kinds for error in errors)


def origin(root: Object, error: "ValidationError") -> tuple[Object, str]:
    """The subschema and keyword that failed, found by retracing the validator's steps."""
    node, keyword = root, ""
    steps = iter(error.evaluation_path)
    for step in steps:
        keyword = str(step)
        value = target_of(node) if keyword == "$ref" else node.get(keyword)
        if keyword in ("properties", "patternProperties", "dependentSchemas") and value:
            value = value.get(str(next(steps, "")))
        elif isinstance(value, list) and isinstance(index := next(steps, None), int):
            value = value[index]
        if not isinstance(value, dict) or keyword in ("not", "const", "contains", "propertyNames"):
            break
        node = value
    return node, keyword


def opaque_alternatives(node: Object) -> Any:
    inner = node["not"].get("not") if isinstance(node["not"], dict) else None
    return isinstance(inner, dict) and (inner.get("anyOf") or inner.get("oneOf"))


def _types(node: Object) -> str:
    articles = {"null": "", "integer": "an ", "array": "an ", "object": "an "}
    return " or ".join(articles.get(name, "a ") + name for name in type_names(node))
