"""A tool as search sees it."""

from typing import NamedTuple

from tidegate.wire.codec import Object


class SearchDocument(NamedTuple):
    digest: str
    """Identifies the other three fields: what is derived from them is cached under it."""
    server: str
    about_server: str
    tool: Object
    """The definition, under the server's own name for it."""
