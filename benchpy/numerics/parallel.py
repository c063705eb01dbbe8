"""Spreads the pieces of a large reference over the CPU's cores. numpy releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from benchpy.numerics.expectation import CHUNK_ELEMENTS, chunks

T = TypeVar("T")
R = TypeVar("R")

# Smaller tensors take less than a tenth of a second on one core.
_FEWEST_ELEMENTS = 8 * CHUNK_ELEMENTS
_MOST_THREADS = 16
# The threads together work on at most this many elements at a time, which bounds their memory.
_MOST_ELEMENTS_AT_ONCE = 1 << 25


def threads_for(elements: int, piece_elements: int = CHUNK_ELEMENTS) -> int:
    if elements < _FEWEST_ELEMENTS:
        return 1
    affordable = min(_MOST_ELEMENTS_AT_ONCE, elements // 2) // max(CHUNK_ELEMENTS, piece_elements)
    return max(1, min(len(os.sched_getaffinity(0)), _MOST_THREADS, affordable))


def each_chunk(function: Callable[[slice], R], count: int, elements_each: int) -> Iterator[R]:
    """Apply a function to each of the `chunks`, and yield the results in order."""
    threads = threads_for(count * elements_each, elements_each)
    return in_parallel(function, chunks(count, elements_each), threads)


def in_parallel(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`. No thread outlives the iteration, so none can disturb a timing."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            # The context carries numpy's error state.
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
