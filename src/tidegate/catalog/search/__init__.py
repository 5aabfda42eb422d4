"""Search ranks tool definitions for a query.

`bm25.py` ranks by words. With the `embeddings` extra, `hybrid.py` adds ranking by meaning. The built-in search tool in
the pipeline decides what to index and what each caller may see.

Invariants:

- Nothing here knows the caller. A search is given the positions of the documents to hide.
- A hidden document changes neither the results nor their order, so ranking reveals nothing about it.
- An index is immutable, so threads may share it.
"""

from tidegate.catalog.search.bm25 import LexicalIndex
from tidegate.catalog.search.document import SearchDocument
from tidegate.catalog.search.embedder import Embedder, SearchIndex

__all__ = ["Embedder", "LexicalIndex", "SearchDocument", "SearchIndex"]
