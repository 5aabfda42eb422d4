"""The keys of a narrow tool: a server's tool with most of its arguments fixed in the config."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tidegate.config.document import Node
from tidegate.config.schema import OBJECT, SCALAR, mapping_of, one_or_more
from tidegate.config.section import Key, Keys
from tidegate.config.variables import Variables
from tidegate.core.wire.codec import MalformedJson, Object, decode

if TYPE_CHECKING:
    import jsonschema_rs

KEYS = Keys(
    {"from": Key(SCALAR, "Makes this a narrow tool, which calls that tool of the server.")},
    parameters=Key(mapping_of(OBJECT), "A narrow tool's parameters, each with its JSON Schema."),
    required=Key(one_or_more(SCALAR), "Which parameters must be given. Else all with no default."),
    arguments=Key(OBJECT, "What the source tool gets. {$arg: NAME} is a parameter's value."),
)

_SLOT = "$arg"
_MAX_DEPTH = 50


@dataclass(frozen=True)
class ParameterSlot:
    """Marks where a narrow tool's parameter goes among the source tool's arguments."""

    parameter: str


@dataclass(frozen=True)
class NarrowToolConfig:
    """How a call of a narrow tool becomes a call of its source."""

    source: str
    """The server's name for the tool that is called."""
    schema: Object
    """The narrow tool's input schema."""
    arguments: Object = field(repr=False)
    """The source tool's arguments: fixed values, with a `ParameterSlot` wherever a parameter goes."""


def read_narrow_tool(tool: Node, variables: Variables) -> NarrowToolConfig | None:
    """Read a tool's narrow-tool keys, or return None if it has no `from`."""
    if not (source := tool.get("from")):
        if stray := tool.get(*KEYS):
            raise stray.error(f"{stray.label} has no effect without `from`", "Name the source tool")
        return None
    parameters = tool.section("parameters").mapping()
    schemas = {name: _read_schema(node, variables.public) for name, node in parameters.items()}
    unused = set(parameters)

    def slot(node: Node) -> ParameterSlot:
        if (name := node.scalar()) not in parameters:
            raise node.error(f"`{name}` is not under `parameters`", "Declare it there")
        unused.discard(name)
        return ParameterSlot(name)

    given = tool.section("arguments")
    arguments = {name: _read_value(node, variables, slot) for name, node in given.mapping().items()}
    for name in unused:
        remedy = f"Put {{{_SLOT}: {name}}} under `arguments`, as a whole value: text is never spliced"
        raise parameters[name].error(f"no argument uses the parameter `{name}`", remedy)
    schema = {"type": "object", "properties": schemas, "additionalProperties": False}
    return NarrowToolConfig(source.scalar(), schema | {"required": _read_required(tool, schemas)}, arguments)


def compile_validator(schema: Object) -> "jsonschema_rs.Validator":
    """Compile a schema so that its patterns match in linear time. Raises ValueError if that is impossible."""
    import jsonschema_rs  # Heavy, and most configs have no narrow tool.

    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions())


def _read_required(tool: Node, schemas: dict[str, Object]) -> list[str]:
    if not (listed := tool.get("required")):
        return [name for name, schema in schemas.items() if "default" not in schema]
    for item in listed.one_or_more():
        if item.scalar() not in schemas:
            raise item.error(f"`{item.scalar()}` is not under `parameters`", "Declare it there")
    return [item.scalar() for item in listed.one_or_more()]


def _read_schema(node: Node, variables: Variables) -> Object:
    if node.kind != "mapping":
        raise node.error(f"the parameter {node.label} is no schema", "Write it like {type: string}")
    schema: Object = _read_value(node, variables, None)
    try:
        compile_validator(schema)
    except ValueError as error:
        problem = str(error).partition("\n")[0]
        cause = f"the schema of {node.label} is not valid: {problem}"
        raise node.error(cause, "Correct it. A pattern may have no lookaround or backreference") from None
    return schema


def _read_value(node: Node, variables: Variables, slot: Callable[[Node], ParameterSlot] | None, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        raise node.error(f"this is nested over {_MAX_DEPTH} levels deep", "Flatten it")
    match node.kind:
        case "mapping":
            members = node.mapping()
            if slot and _SLOT in members:
                node.allow_only((_SLOT,))
                return slot(members[_SLOT])
            return {key: _read_value(member, variables, slot, depth + 1) for key, member in members.items()}
        case "list":
            return [_read_value(item, variables, slot, depth + 1) for item in node.items()]
        case "string":
            return variables.text(node)
        case "null":
            return None
    try:
        return decode(node.raw_text.lower().encode(), 1)
    except MalformedJson:
        raise node.error(f"`{node.raw_text}` could be a number or text", "Write it as in JSON, or quote it") from None
