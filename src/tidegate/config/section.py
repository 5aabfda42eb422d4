"""Declares a config key once, for the model, the reader and the JSON Schema.

A section of the file is a subclass of `Section`, and each of its keys is a field:

    class RetryConfig(Section):
        wait: float = setting(units.duration, "How long to wait between tries.", default=1.0)

One more such field, in `Config` or in another section, gives it a place in the file:

    retry: RetryConfig = setting(RetryConfig.value_type(), "Retries.", default=RetryConfig())

A rule that spans keys is ordinary code, in an override of `from_node`.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast, dataclass_transform

from tidegate.config.document import Node
from tidegate.config.schema import or_null
from tidegate.config.values import EmptyValue, ValueType
from tidegate.config.variables import Variables
from tidegate.core.wire.codec import Object

T = TypeVar("T")

_UNSET: Any = MISSING


class Key(NamedTuple):
    """The declaration of one key."""

    type: ValueType[Any] | Object
    """A bare JSON Schema stands for a key that depends on others, and is read by its section's own code."""
    description: str
    """What an editor shows."""
    attribute: str | None = None
    """The name of its value in the model, if that differs from the key's."""
    default: object = None
    """Appears in the schema if it is text, a number or a flag."""
    required: bool = False
    secret: bool = False
    """What its placeholders expand to is recorded for redaction."""
    reads_null: bool = False
    """An empty key is read as an empty value. Otherwise it counts as absent."""

    def schema(self) -> Object:
        shape = self.type.schema if isinstance(self.type, ValueType) else self.type
        shape = shape | {"description": self.description}
        if isinstance(self.default, str | int | float):
            shape["default"] = self.default
        return shape if self.required else or_null(shape)


class Keys(dict[str, Key]):
    """Keys by name, in the order in which they are read, and listed in errors and in the schema."""

    def only(self, *names: str) -> "Keys":
        return Keys({name: self[name] for name in names})

    def without(self, *names: str) -> "Keys":
        return self.only(*(name for name in self if name not in names))

    def read(self, section: Node, variables: Variables) -> dict[str, Any]:
        """Read those of the keys that the mapping has, by attribute name. Unknown keys are ignored."""
        values, public = {}, variables.public
        for name, key in self.items():
            if not isinstance(key.type, ValueType):
                continue
            node = section.find(name) if key.reads_null else section.get(name)
            try:
                if node:
                    values[key.attribute or name] = key.type.read(node, variables if key.secret else public)
                elif key.required:
                    raise EmptyValue
            except EmptyValue:
                raise (node or section).error(f"{section.label} has no `{name}`, or an empty one", "Add it") from None
        return values

    def read_strictly(self, section: Node, variables: Variables) -> dict[str, Any]:
        """Like `read`, but an unknown key is an error."""
        section.allow_only(self)
        return self.read(section, variables)

    def schema(self) -> Object:
        properties = {name: key.schema() for name, key in self.items()}
        closed = {"type": ["object"], "properties": properties, "additionalProperties": False}
        required = [name for name, key in self.items() if key.required]
        return closed | ({"required": required} if required else {})


def setting(
    kind: ValueType[T] | Object,
    description: str,
    *,
    key: str | None = None,
    default: T = _UNSET,
    default_factory: Callable[[], T] = _UNSET,
    kw_only: bool = _UNSET,
    show_default: bool = True,
    required: bool = False,
    secret: bool = False,
    reads_null: bool = False,
) -> T:
    """Declare a field of a `Section` that a key fills. `key` names the key, if the field's name does not.

    A `secret` field is also left out of the `repr`. `Key` explains the other flags.
    """
    declared = Key(kind, description, None, default if show_default else None, required, secret, reads_null)
    options: dict[str, Any] = {"default": default, "default_factory": default_factory, "kw_only": kw_only}
    return cast(T, field(**options, repr=not secret, metadata={"name": key, "key": declared}))


@dataclass_transform(frozen_default=True, field_specifiers=(setting, field))
class Section:
    """The base of a section's model. Each subclass becomes a frozen dataclass.

    Keys that fill no field of their own, such as the four that make up `labels`, are declared by assigning
    a `Keys` in the class body. The section's own code reads them.
    """

    KEYS: ClassVar[Keys]
    """Every key that the section allows."""
    FIELD_KEYS: ClassVar[Keys]
    """Those declared with `setting`."""

    def __init_subclass__(cls) -> None:
        keys, field_keys = Keys(), Keys()
        for attribute, member in vars(cls).items():
            if isinstance(member, Keys):
                keys.update(member)
            elif isinstance(member, Field) and member.metadata:
                name = member.metadata["name"] or attribute
                keys[name] = field_keys[name] = member.metadata["key"]._replace(attribute=attribute)
        cls.KEYS, cls.FIELD_KEYS = keys, field_keys
        dataclass(frozen=True)(cls)

    @classmethod
    def from_node(cls, node: Node, variables: Variables) -> Self:
        node.allow_only(cls.KEYS)
        return cls(**cls.FIELD_KEYS.read(node, variables))

    @classmethod
    def value_type(cls) -> ValueType[Self]:
        """The section as the value of a key in another."""
        return ValueType(cls.KEYS.schema(), cls.from_node)
