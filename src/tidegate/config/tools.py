"""The settings of one tool under a server's `tools`, and the label keys that a tool and a server share."""

import re

from tidegate.config import narrow, units
from tidegate.config.document import Node
from tidegate.config.narrow import NarrowToolConfig
from tidegate.config.schema import SCALAR, matching
from tidegate.config.section import Key, Keys, Section, setting
from tidegate.config.units import Rate
from tidegate.config.values import FLAG, ValueType, choice, member_of, set_of, tuple_of, value_type
from tidegate.config.variables import Variables
from tidegate.core.labels import NO_LABELS, DataLabel, Effect, Labels
from tidegate.core.text import shorten

TOOL_NAME = re.compile("[A-Za-z0-9_-]{1,64}")
"""The tool names that every model API accepts."""
RESERVED_PREFIX = "tidegate"

_UNEXPANDED_TEXT = ValueType(SCALAR, lambda node, _: node.scalar())

_ALWAYS = choice(["always"], "`approve` takes only `always`", "Write that, or remove it", in_any_case=True)


@value_type(matching(TOOL_NAME.pattern) | SCALAR)
def _alias(node: Node, variables: Variables) -> str:
    alias = variables.text(node)
    if not TOOL_NAME.fullmatch(alias):
        raise node.error("this `alias` is a name that clients refuse", "Use 1 to 64 letters, digits, _ and -")
    if alias.startswith(f"{RESERVED_PREFIX}__"):
        raise node.error(f"the alias `{alias}` has the reserved prefix", "Choose another")
    return alias


@value_type(SCALAR)
def _argument_path(node: Node, variables: Variables) -> str:
    # A path descends into every list on its way, so `[]` and `[*]` add nothing.
    path = variables.text(node).strip().replace("[]", "").replace("[*]", "")
    # An index is refused, as it would leave the other items unchecked. `filter[id]` is a name.
    if not all(re.split("[.+]", path)) or re.search(r"[,*]|\[(?![^\W\d]\w*\])", path):
        cause = f"`{shorten(path, 60)}` is no path to an argument"
        raise node.error(cause, "Write a list of names, like [to, message.cc]")
    return path


LABEL_KEYS = Keys(
    reads=Key(
        set_of(member_of(DataLabel)), "What its results hold. [] is clean. If absent, they are untrusted and private."
    ),
    effect=Key(member_of(Effect), "What a call does, and so whether it is held once something untrusted was read."),
    destinations=Key(tuple_of(_argument_path), "The arguments that say to whom, like [to, message.cc]."),
    approve=Key(_ALWAYS.map(bool), "Holds every call for a person.", attribute="needs_approval"),
)


class ToolConfig(Section):
    """One tool's settings. The defaults describe a tool that the config does not mention."""

    rate: Rate | None = setting(units.rate, "How often each user may call.", default=None)
    total_rate: Rate | None = setting(units.rate, "How often all users together may call.", default=None)
    max_output: int | None = setting(units.size, "Where a result is cut into pages.", default=None)
    alias: str | None = setting(_alias, "Its whole name at /mcp, in place of PREFIX__NAME.", default=None)
    description: str | None = setting(_UNEXPANDED_TEXT, "Replaces the server's description.", default=None)
    hide: bool = setting(FLAG, "Neither lists the tool nor lets it be called.", default=False)
    _label_keys = LABEL_KEYS
    labels: Labels = NO_LABELS
    _narrow_keys = narrow.KEYS
    narrowing: NarrowToolConfig | None = None


def read_tools(section: Node, variables: Variables) -> dict[str, ToolConfig]:
    """Read a server's `tools`. Unknown keys are ignored, since a client's file may have keys of its own there."""
    tools = {}
    for name, tool in section.mapping().items():
        narrowing = narrow.read_narrow_tool(tool, variables)
        if narrowing and section.section(narrowing.source).get("from") and narrowing.source != name:
            raise tool.section("from").error("`from` names a narrow tool", "Name the server's own")
        fields = ToolConfig.FIELD_KEYS.read(tool, variables)
        tools[name] = ToolConfig(**fields, narrowing=narrowing, labels=read_labels(tool, variables))
    return tools


def read_labels(entry: Node, variables: Variables) -> Labels:
    return Labels(**LABEL_KEYS.read(entry, variables))
