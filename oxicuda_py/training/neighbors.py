"""fsSLIM's candidates: each column's nearest items by cosine."""

import numpy as np

from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all
from oxicuda_py.native.cooccurrence import GramRow, fill_cosines
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.rearrange import join_rows
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement


class NeighborSearch:
    """It runs on the host for every backend, so all of them break ties alike."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement, self._bounds = arrangement, arrangement.problem.gram_row_bounds
        self._scratch = ScratchPool(lambda: GramRow.allocate(arrangement.problem.n_items))

    def nearest(self, columns: Indices, count: int, n_threads: int) -> Rows:
        """Up to `count` items with a positive cosine for each column."""
        problem = self._arrangement.problem
        parts = []

        def search(bounds: tuple[int, int]) -> None:
            some = columns[slice(*bounds)]
            cosines = Rows.with_room(len(some), int(self._bounds[some].sum()))
            with self._scratch.borrow() as row:
                fill_cosines(problem.by_user, problem.by_item, problem.norms, some, row, cosines)
            nearest = keep_largest(cosines.trimmed(), count, self._arrangement.original)
            parts.append((np.arange(*bounds, dtype=np.int32), nearest))

        run_all(search, even_ranges(problem.reach[columns], n_threads), n_threads)
        return join_rows(parts, len(columns))
