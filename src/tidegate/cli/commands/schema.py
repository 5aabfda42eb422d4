"""`tidegate schema`"""

from tidegate.cli.terminal import show_json


def schema() -> None:
    """Print the JSON Schema of tidegate.yaml, for an editor."""
    from tidegate.config.model import json_schema

    show_json(json_schema())
