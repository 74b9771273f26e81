"""Reads many files at once. Hashing releases the GIL, and a cluster's file system serves several readers faster."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_T = TypeVar("_T")
_R = TypeVar("_R")

_MOST_THREADS = 8  # a login node is shared
_BATCH_FILES = 64
_BATCH_BYTES = 16 << 20


def in_parallel(
    work: Callable[[_T], _R], items: Iterable[_T], cost: Callable[[_T], int | None]
) -> Iterator[tuple[_T, _R]]:
    """Each item with its result, in order and in bounded memory. `cost` is in bytes; None if no file is read."""
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    pending: deque[Future[list[tuple[_T, _R]]]] = deque()

    def done(batch: list[_T]) -> list[tuple[_T, _R]]:
        return [(item, work(item)) for item in batch]

    pool = None
    try:
        for batch, is_for_a_thread in _batches(items, cost):
            if not is_for_a_thread and not pending:
                yield from done(batch)
                continue
            pool = pool or _new_pool(threads)
            pending.append(pool.submit(done, batch))
            while pending and (pending[0].done() or len(pending) > 4 * threads):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)


def _new_pool(threads: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor  # slow to load, and a few small files do without

    return ThreadPoolExecutor(threads)


def _batches(items: Iterable[_T], cost: Callable[[_T], int | None]) -> Iterator[tuple[list[_T], bool]]:
    """Each with whether it is worth a thread. Handing one small file to a thread costs more than reading it."""
    batch: list[_T] = []
    size, reads = 0, False
    for item in items:
        batch.append(item)
        if (amount := cost(item)) is not None:
            size, reads = size + amount, True
        if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch, reads
            batch, size, reads = [], 0, False
    yield batch, False  # the last one would only be waited for
