"""`tidegate.yaml` as a JSON Schema, for editors.

Keys, choices, units and defaults come from the readers and the models. This package adds only
each key's shape and description, and cannot be imported while a key lacks them.
"""

from copy import deepcopy

from tidegate.config.schema.settings import ROOT
from tidegate.core.wire.codec import Object


def json_schema() -> Object:
    # Draft 7 is the one that every editor knows.
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "tidegate.yaml"}
    return heading | deepcopy(ROOT)
