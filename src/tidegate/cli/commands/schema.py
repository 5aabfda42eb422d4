"""`tidegate schema`: prints the config's JSON Schema."""

from tidegate.cli.terminal import show_json
from tidegate.config.model import json_schema


def schema() -> None:
    show_json(json_schema())
