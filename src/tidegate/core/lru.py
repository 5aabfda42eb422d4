"""A dict that holds only what was put in it lately."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def lru_put(cache: dict[K, V], key: K, value: V, max_size: int) -> None:
    """The oldest makes way if there are now too many."""
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > max_size:
        del cache[next(iter(cache))]
