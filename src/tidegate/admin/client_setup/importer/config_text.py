"""What an import writes into tidegate.yaml: the text of a new file, and each server with its comments."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tidegate.config.editing.servers import NewServer
from tidegate.config.presets import Preset

SCHEMA_FILE = "tidegate.schema.json"
STARTER_CONFIG = f"""\
# yaml-language-server: $schema=./{SCHEMA_FILE}
#
# Labels decide which calls wait for you. Every tool has them with no setting here.
# `tidegate labels` shows them, and `tidegate labels set` corrects one.
# After an edit, run `tidegate check` and `tidegate reload`.

servers:
"""


@dataclass
class ImportedServer(NewServer):
    """A server that an import adds to the config."""

    preset: Preset | None
    sources: list[str] = field(default_factory=list)
    """The titles of the clients that have it."""

    def yaml_lines(self) -> Iterator[str]:
        """Yield the server's YAML, with a comment on where it came from, and `known_as` if a preset matches."""
        heading, *lines = super().yaml_lines()
        yield f"{heading}  # From {', '.join(self.sources)}"
        yield from lines
        if self.preset and not self.settings.keys() & {"known_as", "reads"}:
            effects = Counter(labels.effect for labels in self.preset.tools.values())
            summary = ", ".join(f"{number} {effect}" for effect, number in effects.items())
            yield f"  known_as: {self.preset.name}  # Shipped labels for its tools: {summary}"
