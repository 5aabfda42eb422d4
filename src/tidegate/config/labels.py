"""The label keys of a server or a tool: `reads`, `effect`, `destinations` and `approve`."""

import re

from tidegate.config.document import Node
from tidegate.config.schema import SCALAR
from tidegate.config.section import Key, Keys
from tidegate.config.values import choice, member_of, set_of, tuple_of, value_type
from tidegate.config.variables import Variables
from tidegate.core.labels import DataLabel, Effect, Labels
from tidegate.core.text import shorten

_ALWAYS = choice(["always"], "`approve` takes only `always`", "Write that, or remove it", in_any_case=True)


@value_type(SCALAR)
def _argument_path(node: Node, variables: Variables) -> str:
    # A path descends into every list on its way, so `[]` and `[*]` add nothing.
    path = variables.text(node).strip().replace("[]", "").replace("[*]", "")
    # An index is refused, as it would leave the other items unchecked. `filter[id]` is a name.
    if not all(re.split("[.+]", path)) or re.search(r"[,*]|\[(?![^\W\d]\w*\])", path):
        raise node.error(
            f"`{shorten(path, 60)}` is no path to an argument", "Write a list of names, like [to, message.cc]"
        )
    return path


LABEL_KEYS = Keys(
    reads=Key(
        set_of(member_of(DataLabel)), "What its results hold. [] is clean. If absent, they are untrusted and private."
    ),
    effect=Key(member_of(Effect), "What a call does, and so whether it is held once something untrusted was read."),
    destinations=Key(tuple_of(_argument_path), "The arguments that say to whom, like [to, message.cc]."),
    approve=Key(_ALWAYS.map(bool), "Holds every call for a person.", attribute="needs_approval"),
)


def read_labels(entry: Node, variables: Variables) -> Labels:
    return Labels(**LABEL_KEYS.read(entry, variables))
