"""The kinds of repair that the catalog makes to a definition, and the record of one repair."""

from enum import Enum
from typing import NamedTuple

from tidegate.catalog.schema.tree import MAX_DEPTH


class RepairCode(Enum):
    """What was repaired. Code matches on the member; the value is the text for people, with `{}` for the subject."""

    # The value of a schema's keyword, or of a definition's field
    NULL_VALUE = "removed a null {}"
    INVALID_VALUE = "removed an invalid {}"
    CORRECTED_VALUE = "corrected {}"
    DEEP_FIELD = f"removed {{}}, nested over {MAX_DEPTH} levels deep"
    LONE_SURROGATE = "replaced half of a surrogate pair"
    # The shape of a schema
    ADDED_ITEMS = "added items"
    ADDED_PROPERTIES = "added properties"
    ROOT_TYPE = "set type to object"
    FLATTENED_ROOT = "flattened {} at the root"
    BOOLEAN_SCHEMA = "spelt out the boolean schema of {}"
    REQUIRED_FLAG = "moved required: true into the list of required properties"
    SCHEMA_AS_PROPERTIES = "unwrapped a whole schema given as properties"
    REMOVED_KEYWORD = "removed {}"
    # References
    ROOT_REF = "inlined the $ref at the root"
    INLINED_REF = "inlined $ref"
    DYNAMIC_REF = "made $ref of {}"
    REWRITTEN_REF = "rewrote $ref as a pointer to its target"
    UNRESOLVABLE_REF = "removed an unresolvable {}"
    ENDLESS_REF = "removed an endless {}"
    LONG_REF_CHAIN = "removed a too long chain of {}"
    # Patterns
    RESPELT_PATTERN = "respelt {}"
    UNPORTABLE_PATTERN = "removed an unportable {}"
    UNPORTABLE_PATTERNS = "removed unportable {}"
    # Dialects
    OLD_DIALECT = "translated from {}"
    UNKNOWN_DIALECT = "read as 2020-12 the unsupported dialect {}"
    IGNORED_KEYWORD = "removed {}, which the declared draft ignores"
    DEPENDENCIES = "translated dependencies"
    TUPLE_ITEMS = "made prefixItems of a list of items"
    BOOLEAN_BOUND = "translated a boolean {}"
    REMOVED_NULLABLE = "removed nullable"
    TRANSLATED_NULLABLE = "translated nullable"
    # Consequences of another repair
    DEPENDENT_KEYWORD = "removed {}, which relied on a repaired part"
    LOOSENED_ONE_OF = "made anyOf of a oneOf with a repaired branch"


class Repair(NamedTuple):
    """One repair. `str()` gives its text, which may hold the server's unprintable characters."""

    code: RepairCode
    subject: str = ""
    """The keyword, field, property or dialect that was repaired."""
    location: str = ""
    """The end of the path to the subschema. Empty for the root."""

    def __str__(self) -> str:
        text = self.code.value.format(self.subject)
        return f"{text} at {self.location}" if self.location else text
