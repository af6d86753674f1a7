"""Estimates of a fit's work from a sample of its columns. They depend on X and the target only."""

from dataclasses import dataclass

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Solver
from oxicuda_py.host.cooccurrence import GramRow, drain_gram_row, fill_gram_row
from oxicuda_py.host.jit import entry_point, index_at, row_length, span
from oxicuda_py.host.rows import Doubles, Indices, Offsets, Rows
from oxicuda_py.training.request import Target
import os

HEAD_SIZES = np.array([0, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096])


@dataclass(frozen=True)
class Workload:
    n_candidates: float  # over all columns, so also a bound on the weights
    n_head: int
    head_entries: int  # a bound on the entries of `HeadRows.with_tail`
    sweep_entries: float  # read by one residual sweep over the candidates of every column

    @classmethod
    def of(cls, problem: Problem, target: Target) -> "Workload":
        n_head = min(int(os.environ.get("HEAD", 0)), problem.n_items)
        entries = _head_entry_bounds(problem.by_user, problem.n_items)
        return cls(float(problem.candidate_bounds.sum()), n_head, int(entries[n_head]), 1e8)

    def seconds(self, problem: Problem, backend: str, solver: Solver) -> float:
        return 2.0 if (solver == "gram") == (problem.n_items < 12000) else 5.0


@entry_point
def _head_entry_bounds(by_user: Rows, n_items: int) -> Offsets:
    """For each size of the head, the sum over users of their head items × their tail items."""
    growth = np.zeros(n_items + 1, np.int64)
    for user in range(len(by_user.indptr) - 1):
        change = row_length(by_user, user) - 1
        for entry in span(by_user, user):
            growth[index_at(by_user.indices, entry) + 1] += change
            change -= 2
    return np.cumsum(growth)
