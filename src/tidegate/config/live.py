"""The config that is in force in a running gateway."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tidegate.config.model import Config


@dataclass
class LiveConfig:
    """Services read `current` when they need it, and keep no copy. Only a reload replaces it."""

    current: Config
    on_reloaded: list[Callable[[Config], None]] = field(default_factory=list)
    """For whoever has built something from the config, and must build it again."""
