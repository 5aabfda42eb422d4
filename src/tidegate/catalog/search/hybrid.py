"""Ranking of tools by embedding similarity and by words together, with a cache of the vectors on disk."""

import logging
import sqlite3
import zlib
from collections.abc import Sequence, Set
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from tidegate.catalog.search.bm25 import LexicalIndex
from tidegate.catalog.search.document import SearchDocument, extract_fields
from tidegate.catalog.search.model import EmbeddingModel, Vector
from tidegate.catalog.search.query import MAX_QUERY_LENGTH
from tidegate.catalog.search.tokens import split_identifiers
from tidegate.core.platform.files import make_private_folder

_LEXICAL_WEIGHT = 0.2
_MIN_SIMILARITY = 0.1
# This is part of the cache's key, so raise it with any change to `_embedding_text`.
_TEXT_VERSION = 1

log = logging.getLogger(__name__)

_MAX_VECTORS = 100_000
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_CREATE = "CREATE TABLE IF NOT EXISTS vectors (key TEXT UNIQUE, vector BLOB, checksum INTEGER)"
_SELECT = "SELECT CAST(vector AS BLOB), checksum FROM vectors WHERE key = ?"
_INSERT = "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)"
_DROP_OLDEST = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?"


class VectorCache:
    """Stores vectors in a SQLite file. A failure is logged and costs only time, and a corrupt file is deleted."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "vectors.db"

    def read(self, keys: list[str]) -> dict[str, bytes]:
        """Return the vectors that are stored under these keys and pass their checksum."""
        try:
            with self._connect() as database:
                database.execute(_CREATE)
                rows = ((key, row) for key in keys for row in database.execute(_SELECT, (key,)))
                return {key: vector for key, (vector, checksum) in rows if vector and zlib.crc32(vector) == checksum}
        except (sqlite3.Error, OSError) as error:
            self._recover(error)
            return {}

    def write(self, vectors: dict[str, bytes]) -> None:
        rows = [(key, vector, zlib.crc32(vector)) for key, vector in vectors.items()]
        try:
            with self._connect() as database, database:
                database.execute(_CREATE)
                database.executemany(_INSERT, rows)
                database.execute(_DROP_OLDEST, (_MAX_VECTORS,))
        except (sqlite3.Error, OSError) as error:
            self._recover(error)

    def _connect(self) -> closing[sqlite3.Connection]:
        make_private_folder(self._path.parent)
        return closing(sqlite3.connect(self._path))

    def _recover(self, error: Exception) -> None:
        log.warning("The cache of embeddings, %s, cannot be used: %s", self._path, error)
        if getattr(error, "sqlite_errorcode", None) in _CORRUPTION_CODES:
            with suppress(OSError):
                self._path.unlink()


class HybridIndex:
    """An index that adds a share of each tool's lexical score to its cosine similarity with the query."""

    def __init__(
        self, documents: Sequence[SearchDocument], lexical: LexicalIndex, model: EmbeddingModel, cache: VectorCache
    ) -> None:
        self._lexical = lexical
        self._model = model
        vectors = np.array(embed_documents(documents, model, cache), np.float32)
        self._vectors = vectors.reshape(len(documents), model.dimensions)

    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]:
        """Search as `LexicalIndex.search` does. This runs the model, so call it in a thread."""
        query = query[:MAX_QUERY_LENGTH]
        lexical_scores = self._lexical.scores(query, hidden)
        scores = {}
        if any(map(str.isalnum, query)):
            # Unlike BLAS, einsum rounds a row the same at any position, so hidden rows cannot affect a score.
            similarities = np.einsum("ij,j->i", self._vectors, self._model.embed(query))
            best = max(lexical_scores.values(), default=1)
            scores = {
                position: similarity + _LEXICAL_WEIGHT * lexical_scores.get(position, 0) / best
                for position, similarity in enumerate(similarities.tolist())
                if position in lexical_scores or (similarity >= _MIN_SIMILARITY and position not in hidden)
            }
        return self._lexical.top_results(query, scores, limit, hidden)


def embed_documents(documents: Sequence[SearchDocument], model: EmbeddingModel, cache: VectorCache) -> list[Vector]:
    """Return each document's vector, computing and caching those that the cache lacks."""
    keys = [f"{model.fingerprint}-{_TEXT_VERSION}-{document.digest}" for document in documents]
    cached = cache.read(keys)
    missing = {key: document for key, document in zip(keys, documents, strict=True) if key not in cached}
    new = {key: model.embed(_embedding_text(document)).tobytes() for key, document in missing.items()}
    if new:
        cache.write(new)
    cached |= new
    return [np.frombuffer(cached[key], np.float32) for key in keys]


def _embedding_text(document: SearchDocument) -> str:
    """Return the text to embed. The most telling parts come first, since the model reads only the beginning."""
    fields = extract_fields(document)
    heading = split_identifiers(f"{fields.server} {fields.name} {fields.title}")
    rest = (fields.summary + fields.details, split_identifiers(fields.parameters), fields.about_server)
    return f"{heading}: {' '.join(rest)}"
