"""Ranking tool definitions for a query. Nothing here knows who asks."""

from tidegate.search.document import SearchDocument
from tidegate.search.embedder import Embedder, SearchIndex
from tidegate.search.index import LexicalIndex

__all__ = ["Embedder", "LexicalIndex", "SearchDocument", "SearchIndex"]
