"""A least-recently-used cache in a plain dict."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def lru_put(cache: dict[K, V], key: K, value: V, max_size: int) -> None:
    """Store a value as the newest, and evict the oldest if the cache is then over `max_size`."""
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > max_size:
        del cache[next(iter(cache))]
