"""The one path that every request takes, whichever endpoint and revision it came by."""

from tidegate.pipeline.pipeline import Pipeline

__all__ = ["Pipeline"]
