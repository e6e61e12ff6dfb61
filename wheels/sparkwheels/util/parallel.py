"""Work on several items at once."""

from collections.abc import Callable, Collection
from typing import TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")


def in_parallel(work: Callable[[Item], Done], items: Collection[Item], most: int = 8) -> list[Done]:
    """Return each item's result. The threads are daemons, so Ctrl-C waits for no download."""
    if not items:
        return []
    from multiprocessing.pool import ThreadPool

    with ThreadPool(min(most, len(items))) as pool:
        return pool.map(work, items, chunksize=1)
