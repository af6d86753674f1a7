"""The checked parameters of a SLIM fit."""

from dataclasses import dataclass

import numpy as np

from oxicuda_py.backends.protocol import Settings


@dataclass(frozen=True)
class Target:
    """What to solve. With X, it decides the answer."""

    lambda_l1: float
    lambda_l2: float
    max_iter: int
    tol: float
    top_k: int | None
    max_neighbors: int | None

    def settings(self, n_items: int) -> Settings:
        max_updates = min(self.max_iter * n_items, np.iinfo(np.int64).max // 2)
        return Settings(self.lambda_l1, self.lambda_l2, self.tol, max_updates)


@dataclass(frozen=True)
class Resources:
    """How to solve it."""

    solver: str
    backend: str
    device: int | None
    n_threads: int | None
    memory_limit: int | None
