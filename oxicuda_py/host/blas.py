"""Limiting the threads of the BLAS libraries."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _BlasThreads:
    """The process's BLAS thread count: the least of the user's own and of the limits in force.

    Limits from several threads may end in any order, which nested `threadpool_limits` cannot do.
    """

    def __init__(self) -> None:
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


@cache
def _blas_threads() -> _BlasThreads:
    return _BlasThreads()


def blas_threads_at_most(n_threads: int) -> AbstractContextManager[None]:
    return _blas_threads().at_most(n_threads)
