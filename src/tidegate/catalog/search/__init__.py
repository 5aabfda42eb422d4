"""Ranking tool definitions for a query. Nothing here knows who asks."""

from tidegate.catalog.search.document import SearchDocument
from tidegate.catalog.search.embedder import Embedder, SearchIndex
from tidegate.catalog.search.index import LexicalIndex

__all__ = ["Embedder", "LexicalIndex", "SearchDocument", "SearchIndex"]
