"""Inference works out a tool's labels from its definition, for tools that neither the config nor a preset labels.

`verbs.py` and `parameters.py` parse the definition, `rules.py` picks an effect from its words, `roles.py` says what
each parameter can do, and `tool_labels.py` combines the two. `vocabulary.py` has the lists of words.

Invariants:

- Doubt means `change`. A tool counts as a read only on evidence.
- `infer` never raises, does no I/O, and does a bounded amount of work.
"""

from tidegate.catalog.inference.tool_labels import infer

__all__ = ["infer"]
