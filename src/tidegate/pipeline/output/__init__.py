"""Keeps a tool's result within `max_output`, and serves the rest in pages.

- A truncated result always says so, in a note for the model and in `_meta` for a program.
- Structured content is whole or absent, never shortened.
- Only the principal that made a call can read its pages. Their memory and lifetime are bounded.
"""
