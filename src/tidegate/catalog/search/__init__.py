"""Ranking tool definitions for a query. Nothing here knows who asks."""

from tidegate.catalog.search.bm25 import LexicalIndex
from tidegate.catalog.search.document import SearchDocument
from tidegate.catalog.search.embedder import Embedder, SearchIndex

__all__ = ["Embedder", "LexicalIndex", "SearchDocument", "SearchIndex"]
