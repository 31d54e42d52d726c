"""Independent jobs (folds, patients) on local processes or on a Dask cluster, through `concurrent.futures`."""

import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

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


class WorkerLostError(PlanmapsError):
    """A worker process died instead of returning."""

    def __str__(self) -> str:
        return "A worker process died, most likely for lack of memory. Try fewer at once (--workers)."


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
    # Forking a process that has used ITK's or torch's threads can hang, hence spawn.
    context = multiprocessing.get_context("spawn")
    listen, lifeline = context.Pipe(duplex=False)
    share = max(1, threads() // count)
    with listen, lifeline, ProcessPoolExecutor(count, context, _start_worker, (share, listen)) as pool:
        try:
            yield pool
        except BaseException:
            lifeline.close()
            pool.shutdown(cancel_futures=True)
            raise


def _start_worker(share: int, lifeline: "multiprocessing.connection.Connection") -> None:
    """Limit the numerical libraries before they load, and end when the parent gives up or is killed."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(share)))
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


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


def finished_jobs(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: Workers | None = None,
    progress: Progress = silent,
    step: str = "Jobs",
) -> Iterator[tuple[int, Result]]:
    """The index and result of each job as it ends. The first error is raised, and ends the others."""
    items, workers = list(items), workers or Workers()

    def report(done: int) -> None:
        progress(done / max(1, len(items)), f"{step}: {done} of {len(items)} done")

    if not items or (not workers.cluster and workers.processes(len(items)) == 1):
        for index, item in enumerate(items):
            report(index)
            yield index, function(item)
    else:
        with workers.executor(len(items)) as pool:
            running = {pool.submit(function, item): index for index, item in enumerate(items)}
            while running:
                report(len(items) - len(running))  # also while nothing ends, so that the caller can cancel
                for future in wait(running, _POLL_S, "FIRST_COMPLETED").done:
                    yield running.pop(future), _result(future)
    report(len(items))


def _result(future: Future[Result]) -> Result:
    error = future.exception()
    if isinstance(error, BrokenProcessPool) or type(error).__name__ == "KilledWorker":
        raise WorkerLostError from error
    return future.result()


def run_jobs(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: Workers | None = None,
    progress: Progress = silent,
    step: str = "Jobs",
) -> list[Result]:
    """`function` of each item, in their order. Both must be picklable, and a job must be safe to run twice."""
    results = dict(finished_jobs(function, items, workers, progress, step))
    return [results[index] for index in sorted(results)]
