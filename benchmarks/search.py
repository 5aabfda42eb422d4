"""How often search has the right tool in its top five, and its cost with the real tools."""

import asyncio
import gc
import math
import re
import sqlite3
import sys
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.report import Table
from benchmarks.scan import load
from tidegate.catalog.search import Embedder, LexicalIndex, SearchDocument, SearchIndex
from tidegate.catalog.search.tokens import split_identifiers

MODEL = "Xenova/all-MiniLM-L6-v2"
TIMED_QUERIES = 200

Build = Callable[[Sequence[SearchDocument]], SearchIndex]


class PlainBM25:
    """Okapi BM25 with k1 1.5 and b 0.75."""

    def __init__(self, documents: Sequence[SearchDocument]) -> None:
        texts = [self.words(plain_text(document)) for document in documents]
        self.count = len(texts)
        mean = sum(map(len, texts)) / self.count
        self.postings: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for at, words in enumerate(texts):
            damping = 1.5 * (0.25 + 0.75 * len(words) / mean)
            for word, times in Counter(words).items():
                self.postings[word][at] = times * 2.5 / (times + damping)

    @staticmethod
    def words(text: str) -> list[str]:
        return re.findall(r"[^\W_]+", text.lower())

    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]:
        scores: Counter[int] = Counter()
        for word in self.words(query):
            found = self.postings.get(word, {})
            rarity = math.log(1 + (self.count - len(found) + 0.5) / (len(found) + 0.5))
            scores.update({at: rarity * weight for at, weight in found.items() if at not in hidden})
        return [at for at, _ in scores.most_common(limit)]


class StemmedBM25:
    """SQLite's FTS5 with Porter's stemmer."""

    def __init__(self, documents: Sequence[SearchDocument]) -> None:
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        self.database.execute("CREATE VIRTUAL TABLE tools USING fts5(text, tokenize=porter)")
        rows = enumerate(map(plain_text, documents))
        self.database.executemany("INSERT INTO tools (rowid, text) VALUES (?, ?)", rows)

    def search(self, query: str, limit: int, hidden: Set[int] = frozenset()) -> list[int]:
        words = " OR ".join(f'"{word}"' for word in PlainBM25.words(query))
        rows = self.database.execute("SELECT rowid FROM tools(?) ORDER BY rank", (words,))
        return [at for (at,) in rows if at not in hidden][:limit]


def plain_text(document: SearchDocument) -> str:
    return f"{split_identifiers(document.tool['name'])} {document.tool['description'] or ''}"


def with_embeddings(cache: Path) -> Build:
    embedder = Embedder(MODEL, cache)
    return lambda documents: embedder.build_index(documents, LexicalIndex(documents))


CONTENDERS: dict[str, Callable[[Path], Build]] = {
    "bm25": lambda _: PlainBM25,
    "bm25-stemmed": lambda _: StemmedBM25,
    "default": lambda _: LexicalIndex,
    "embeddings": with_embeddings,
}


async def run(contenders: dict[str, Callable[[Path], Build]], rounds: int, seconds: float) -> list[Table]:
    metatool = load("metatool.json")
    real = [
        SearchDocument(f"{server['server']}/{at}", server["server"], "", tool)
        for server in load("real-tools.json")
        for at, tool in enumerate(server["tools"])
    ]
    queries = [query for query, _ in metatool["queries"]]
    queries = queries[:: len(queries) // TIMED_QUERIES]
    accuracy = Table("MetaTool: the right tool is in the top five, %")
    building = Table(f"Indexing {len(real):,} real tools in a thread")
    searching = Table(f"A search among {len(real):,} real tools, CPU, ms")
    with TemporaryDirectory() as cache:
        for name, prepare in contenders.items():
            print(f"Measuring {name}", file=sys.stderr)
            build = prepare(Path(cache))
            accuracy.add(name, top_five(build, metatool["tools"], metatool["queries"]))
            if name.startswith("bm25"):
                continue
            # Digests of its own, so that it finds nothing analysed by the contender before it.
            documents = [one._replace(digest=f"{name}/{one.digest}") for one in real]
            gc.freeze()  # As the gateway does once it has started.
            building.add(name, await cost_of_building(partial(build, documents)))
            index = build(documents)
            for _ in range(rounds):
                searching.add(name, cost_of_searching(index, queries, len(real)))
    return [table for table in (accuracy, building, searching) if table.rows]


def top_five(build: Build, tools: dict[str, str], queries: list[list[str]]) -> dict[str, float]:
    names = list(tools)
    index = build([SearchDocument(n, "", "", {"name": n, "description": tools[n]}) for n in names])
    hits = [(tool, names.index(tool) in index.search(query, 5)) for query, tool in queries]
    ordered = sorted(names)
    parts = {"All": names, "Tuned half": ordered[::2], "Held-out half": ordered[1::2]}
    figures = {}
    for heading, part in parts.items():
        counted = [hit for tool, hit in hits if tool in part]
        figures[heading] = 100 * sum(counted) / len(counted)
    return figures


async def cost_of_building(build: Callable[[], SearchIndex]) -> dict[str, float]:
    began = time.perf_counter()
    first = asyncio.ensure_future(asyncio.to_thread(build))
    delays = []
    while not first.done():
        asleep = time.perf_counter()
        await asyncio.sleep(0.005)
        delays.append(max(0, time.perf_counter() - asleep - 0.005) * 1e3)
    between = time.perf_counter()
    await asyncio.to_thread(build)
    ended = time.perf_counter()
    tracemalloc.start()
    index = build()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del index
    return {
        "First, s": between - began,
        "Again, s": ended - between,
        "An index, MB": size / 1e6,
        "Loop's delay, p50, ms": median(delays),
        "Loop's delay, most, ms": max(delays),
    }


def cost_of_searching(index: SearchIndex, queries: list[str], count: int) -> dict[str, float]:
    figures = {}
    for heading, hidden in {
        "": frozenset(),
        ", half hidden": frozenset(range(0, count, 2)),
    }.items():
        times = []
        for query in queries:
            began = time.process_time()
            index.search(query, 5, hidden)
            times.append((time.process_time() - began) * 1e3)
        figures |= {f"p50{heading}": median(times), f"p95{heading}": quantiles(times, n=20)[-1]}
    return figures
