"""Reads many files at once. Hashing releases the GIL, and a cluster's file system serves several readers faster."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_MOST_THREADS = 8  # a login node is shared
_BATCH_FILES = 64
_BATCH_BYTES = 16 << 20


def in_parallel(
    work: Callable[[_T], _R], items: Iterable[_T], cost: Callable[[_T], int | None]
) -> Iterator[tuple[_T, _R]]:
    """Each item with its result, in order and in bounded memory. `cost` is in bytes; None if no file is read."""
    batches = _batches(items, cost)
    first = list(itertools.islice(batches, 2))
    if len(first) == 1:  # a thread would only be waited for
        yield from [(item, work(item)) for item in first[0][0]]
    else:
        yield from _in_threads(work, itertools.chain(first, batches))


def _in_threads(work: Callable[[_T], _R], batches: Iterable[tuple[list[_T], bool]]) -> Iterator[tuple[_T, _R]]:
    from concurrent.futures import Future, ThreadPoolExecutor  # slow to load

    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    pending: deque[Future[list[tuple[_T, _R]]]] = deque()

    def done(batch: list[_T]) -> list[tuple[_T, _R]]:
        return [(item, work(item)) for item in batch]

    pool = ThreadPoolExecutor(threads)
    try:
        for batch, reads in batches:
            if not reads and not pending:
                yield from done(batch)
                continue
            pending.append(pool.submit(done, batch))
            while pending and (pending[0].done() or len(pending) > 4 * threads):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _batches(items: Iterable[_T], cost: Callable[[_T], int | None]) -> Iterator[tuple[list[_T], bool]]:
    """Each with whether it reads any file. Handing one small file to a thread costs more than reading it."""
    batch: list[_T] = []
    size, reads = 0, False
    for item in items:
        batch.append(item)
        if (amount := cost(item)) is not None:
            size, reads = size + amount, True
        if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch, reads
            batch, size, reads = [], 0, False
    yield batch, reads
