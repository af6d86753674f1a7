"""Running calls that release the GIL on several threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
