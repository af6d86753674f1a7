"""Running calls that release the GIL on several threads, and limiting those of BLAS."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import islice, pairwise
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Task = TypeVar("Task")
Result = TypeVar("Result")
Scratch = TypeVar("Scratch")


@cache
def default_thread_count() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def as_finished(
    function: Callable[[Task], Result], tasks: Iterable[Task], n_threads: int
) -> Iterator[Result]:
    """Yield the results as they finish, with only a few tasks started ahead.

    The calling thread only waits, so Ctrl-C reaches it at once.
    """
    from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait  # slow to import

    remaining = iter(tasks)
    pool = ThreadPoolExecutor(n_threads, thread_name_prefix="oxicuda")
    try:
        running = {pool.submit(function, task) for task in islice(remaining, 2 * n_threads)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            running |= {pool.submit(function, task) for task in islice(remaining, len(done))}
            for future in done:
                yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_all(function: Callable[[Task], object], tasks: Iterable[Task], n_threads: int) -> None:
    """Run tasks that write their results in place."""
    tasks = list(tasks)
    inline = len(tasks) == 1
    for _ in map(function, tasks) if inline else as_finished(function, tasks, n_threads):
        pass


def even_ranges(costs: NDArray[np.number], n_ranges: int) -> list[tuple[int, int]]:
    """Cut 0…len(costs) into at most `n_ranges` ranges of about equal cost."""
    total = np.cumsum(costs, dtype=np.float64)
    shares = np.arange(1, n_ranges) / n_ranges * (total[-1] if len(total) else 0)
    cuts = np.unique([0, *np.searchsorted(total, shares, side="right"), len(costs)]).tolist()
    return list(pairwise(cuts))


class ScratchPool(Generic[Scratch]):
    """Working memory that is made on demand and lent to one thread at a time."""

    def __init__(self, make: Callable[[], Scratch]) -> None:
        self._make = make
        self._idle: SimpleQueue[Scratch] = SimpleQueue()

    @contextmanager
    def borrow(self) -> Iterator[Scratch]:
        try:
            scratch = self._idle.get_nowait()
        except Empty:
            scratch = self._make()
        yield scratch
        self._idle.put(scratch)  # not reached after an error, which may have left it dirty


class _BlasThreads:
    """The process's BLAS thread count: the least of the user's own and of the limits in force.

    Limits from several threads may end in any order, which nested `threadpool_limits` cannot do.
    """

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController  # A server may have only NumPy.

        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._own_counts: list[int] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        """They do not exist in the child, so they would never release the lock or their limits."""
        was_limited, self._lock, self._limits = bool(self._limits), threading.Lock(), []
        if was_limited:
            self._apply()

    @contextmanager
    def at_most(self, n_threads: int) -> Iterator[None]:
        with self._lock:
            if not self._limits:
                self._own_counts = [library.num_threads or 1 for library in self._libraries]
            limits = self._limits
            limits.append(n_threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                limits.remove(n_threads)
                self._apply()

    def _apply(self) -> None:
        for library, own_count in zip(self._libraries, self._own_counts, strict=True):
            library.set_num_threads(min([own_count, *self._limits]))


_blas_threads = cache(_BlasThreads)


def blas_threads_at_most(n_threads: int) -> AbstractContextManager[None]:
    return _blas_threads().at_most(n_threads)
