"""Work on one scan's arrays. Threads share them, and numpy computes without holding the interpreter's lock."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

from planmaps.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 6  # memory grows with their number: a registration needs about 0.4 GiB
_POLL_S = 0.5


def threads() -> int:
    """Return how many threads this process should use: its cores, or its share of them if it is a worker."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


def _without_blas_threads() -> AbstractContextManager[Any]:
    """Keep numpy's matrix products to the calling thread. Beside our threads, BLAS's own double a job's time.

    Slicer doesn't bundle threadpoolctl, and needs none, since the process of a job starts with this limit.
    """
    return _thread_pools().limit(limits=1, user_api="blas") if find_spec("threadpoolctl") else nullcontext()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    progress: Progress,
    step: str,
    executor: Executor | None = None,
) -> Iterator[Result]:
    """Yield `function` of each item in their order, from threads or from the caller's `executor`.

    `progress` is told how many are done, under the name `step`.
    """
    with _without_blas_threads(), ThreadPoolExecutor(min(threads(), _MOST_THREADS)) as own:
        futures = [(executor or own).submit(function, item) for item in items]
        try:
            while futures:
                done = len(items) - len(futures)
                progress(done / len(items), f"{step}: {done} of {len(items)}")
                if wait(futures[:1], _POLL_S).done:
                    yield futures.pop(0).result()
        finally:
            for future in futures:
                future.cancel()


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, while a thread already works out the next one. None of them may be None."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
