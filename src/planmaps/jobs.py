"""Independent jobs (folds, patients) on local processes or on a Dask cluster, through `concurrent.futures`."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any, TypeVar

from planmaps.errors import PlanmapsError
from planmaps.optional import require
from planmaps.progress import Progress, silent

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
_CONNECT_TIMEOUT_S = 10
_POLL_S = 0.5
WORKER_LOST = "A worker process died, most likely for lack of memory. Try fewer at once (--workers)."


def threads() -> int:
    """How many threads this process should use: its cores, or its share of them if it is a worker."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


@dataclass(frozen=True)
class Workers:
    """Where jobs run. A script that uses processes needs the usual `if __name__ == "__main__":` guard."""

    count: int | None = None
    """Local processes: by default one for each core. With 1, jobs run in the calling process."""
    cluster: str | None = None
    """The address of a Dask scheduler whose workers have planmaps and see the same files."""

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise PlanmapsError(f"The number of workers must be at least 1, not {self.count}.")
        if self.count is not None and self.cluster:
            raise PlanmapsError("Give a number of local workers or a cluster, not both.")

    def processes(self, jobs: int) -> int:
        return max(1, min(jobs, self.count or threads()))

    @contextmanager
    def executor(self, jobs: int) -> Iterator[Executor]:
        """An executor for that many jobs. Leaving the block by an exception ends the jobs that remain."""
        with _cluster(self.cluster) if self.cluster else _processes(self.processes(jobs)) as pool:
            yield pool


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    context = _Spawner(max(1, threads() // count))
    listen, lifeline = context.Pipe(duplex=False)
    with listen, lifeline, ProcessPoolExecutor(count, context, _end_with_parent, (listen,)) as pool:
        try:
            yield pool
        except BaseException:
            lifeline.close()
            raise


class _Worker(SpawnProcess):
    """Spawned, as forking after ITK or torch have used threads can hang. They read their limits as they load."""

    share = 1

    def start(self) -> None:
        before = {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ}
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(self.share)))
        try:
            super().start()
        finally:
            for name in _THREAD_VARIABLES:
                del os.environ[name]
            os.environ.update(before)


@dataclass
class _Spawner(SpawnContext):
    share: int

    def Process(self, **arguments: Any) -> _Worker:  # type: ignore[override]
        worker = _Worker(**arguments)
        worker.share = self.share
        return worker


def _end_with_parent(lifeline: Connection) -> None:
    """Have this worker end when its parent gives up or is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(EOFError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    require("distributed", "Running on a cluster")
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PlanmapsError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield client.get_executor(pure=False)


def run_jobs(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: Workers | None = None,
    progress: Progress = silent,
    step: str = "Jobs",
    *,
    if_lost: Callable[[Item], Result] | None = None,
) -> list[Result]:
    """`function` of each item, in their order. Both must be picklable, and a job must be safe to run twice.

    The first error is raised and ends the other jobs. So does the death of a worker, unless `if_lost` is given:
    it then supplies the result of the job that killed it, and the others go on.
    """
    items, workers = list(items), workers or Workers()
    results: dict[int, Result] = {}

    def report() -> None:
        progress(len(results) / max(1, len(items)), f"{step}: {len(results)} of {len(items)} done")

    def attempt(indices: list[int]) -> list[int]:
        """Run these jobs, and return those that were lost."""
        with workers.executor(len(indices)) as pool:
            running = {}
            with suppress(BrokenProcessPool):
                for index in indices:
                    running[pool.submit(function, items[index])] = index
            while running:
                report()  # also while nothing ends, so that the caller can cancel
                for future in wait(running, _POLL_S, "FIRST_COMPLETED").done:
                    index = running.pop(future)
                    if type(future.exception()).__name__ not in ("BrokenProcessPool", "KilledWorker"):
                        results[index] = future.result()
        return [index for index in indices if index not in results]

    if not workers.cluster and workers.processes(len(items)) == 1:
        for index, item in enumerate(items):
            report()
            results[index] = function(item)
    while left := [index for index in range(len(items)) if index not in results]:
        lost = attempt(left)
        # A local pool loses all its jobs when one dies, so those that were running are tried alone. Dask has retried.
        for index in lost if workers.cluster else lost[: workers.processes(len(left))]:
            if if_lost is None:
                raise PlanmapsError(WORKER_LOST)
            if workers.cluster or attempt([index]):
                results[index] = if_lost(items[index])
    report()
    return [results[index] for index in range(len(items))]
