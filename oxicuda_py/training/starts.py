"""The weights that a warm fit starts from."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.row_algebra import HostRows, RowAlgebra
from oxicuda_py.errors import InvalidConfig
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement

# How far a start may exceed the bound that every solution meets.
WILD_FACTOR = 4


class Start(NamedTuple):
    """Weights in the caller's numbering of the items, on the host or on a device."""

    algebra: RowAlgebra
    by_column: Rows

    @classmethod
    def of(cls, weights: sp.csr_array, n_threads: int | None) -> "Start":
        if weights.data.min(initial=1) <= 0:
            weights = weights.maximum(0)
        algebra = HostRows(n_threads or default_thread_count())
        return cls(algebra, algebra.transpose(Rows.of(weights), weights.shape[1]))

    def downloaded(self) -> Rows:
        with self.algebra.active():
            return self.algebra.download(self.by_column)


def reindexed(weights: sp.csr_array, old_positions: np.ndarray) -> sp.csr_array:
    """W for another list of items, each given by its old position, or −1 if it is new."""
    known = np.flatnonzero(old_positions >= 0)
    if not len(known):
        raise InvalidConfig(
            "init has no item id in common with the data. Give a model of the same catalogue, "
            "or none."
        )
    ones = np.ones(len(known), np.float32)
    pick = sp.csr_array(
        (ones, (known, old_positions[known])), (len(old_positions), weights.shape[0])
    )
    return pick @ weights @ pick.T


def without_wild_rows(
    start: Rows, columns: Indices, arrangement: Arrangement, lambda_l2: float
) -> Rows:
    """Start from zero where the weights are far too large, as those for another scale of X are.

    Undoing them would leave their rounding errors in the solvers' float32 sums. A solution has
    ‖Xw‖² + λ₂‖w‖² ≤ G_jj, and for X ≥ 0 also ‖Xw‖² ≥ Σ G_ii w_i².
    """
    algebra, problem = arrangement.algebra, arrangement.problem
    start = algebra.upload(start)
    energy = algebra.energies(start, problem, lambda_l2)
    tame = energy <= WILD_FACTOR * problem.norms[algebra.numbers(columns)]
    if tame.all():
        return start
    kept = algebra.xp.flatnonzero(tame).astype(np.int32)
    return algebra.join([(kept, algebra.take(start, kept))], len(columns))
