"""The `audit` section: what is recorded, and for how long."""

from pathlib import Path

from tidegate.config import units
from tidegate.config.document import Node
from tidegate.config.schema import SCALAR
from tidegate.config.section import Section, setting
from tidegate.config.values import choice, value_type
from tidegate.config.variables import Variables

_ARGUMENT_MODE = choice(("redacted", "none"), "`arguments` is not a known mode", "Use redacted or none")
_IS_REDACTED = _ARGUMENT_MODE.map(lambda mode: mode == "redacted")


@value_type(units.duration.schema | {"type": ["string"], "examples": ["90d"]})
def _retention(node: Node, variables: Variables) -> float:
    if variables.text(node).strip().isdigit():
        raise node.error("`keep` has no unit", "Write it like 90d")
    return units.duration.read(node, variables)


@value_type(SCALAR)
def _checkpoint_file(node: Node, variables: Variables) -> Path:
    if not (path := variables.path(node)).parent.is_dir():
        raise node.error("the folder of `checkpoints` does not exist", "Create it")
    return path


class AuditConfig(Section):
    """The audit log's settings. `retention` is in seconds."""

    records_arguments: bool = setting(
        _IS_REDACTED, "How a call's arguments are kept.", key="arguments", default=True, show_default=False
    )
    retention: float | None = setting(
        _retention, "How long records are kept. If absent, for ever.", key="keep", default=None
    )
    checkpoints: Path | None = setting(_checkpoint_file, "A file to which signed checkpoints are added.", default=None)
