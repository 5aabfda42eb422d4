"""Working out a tool's labels from its definition. Doubt means `change`."""

from tidegate.catalog.inference.tool_labels import infer

__all__ = ["infer"]
