"""Fitting on fewer pairs of items: the strongest of each row, or the nearest of each column."""

from dataclasses import replace

import numpy as np

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.row_algebra import HostRows
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.host.memory import require_memory
from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all
from oxicuda_py.native.cooccurrence import GramRow, fill_cosines
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.rearrange import join_rows
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement, budget_on, can_sort
from oxicuda_py.training.solvers import Bands

# Up to this many, G's strongest entries are kept whatever λ₁ is, so that all penalties share them.
MOST_ENTRIES_SHARED = 2**25
# An entry is held by row and by column. An item has its sums and keys in each thread's row of G.
BYTES_PER_ENTRY, BYTES_PER_ITEM = 16, 36


def term_floor(arrangement: Arrangement, parameters: SlimParameters) -> float:
    """Entries of G up to this are not kept. None up to λ₁ can have a weight."""
    is_large = _most_entries(arrangement, parameters) > MOST_ENTRIES_SHARED
    return parameters.lambda_l1 if is_large else 0.0


def with_linear_term(
    arrangement: Arrangement,
    given: Rows | None,
    parameters: SlimParameters,
    backend: Backend,
    columns: Indices | None = None,
) -> Arrangement:
    """With the given term, or else G, cut to the `row_neighbors` largest entries of each row.

    Of G's entries, only those in `columns` are kept if these are given.
    """
    problem, k = arrangement.problem, parameters.row_neighbors
    if given is None and k is None:
        return arrangement
    if not problem.nonnegative:
        what = argument("row_neighbors") if given is None else "A fit to the order of events"
        raise InvalidData(
            f"{what} needs data with no negative value. Drop those values, read the data as "
            "binary, or fit without it."
        )
    host, n_items = HostRows(backend.n_threads), problem.n_items
    if given is not None:
        host.require_memory(2 * given.nbytes, "Arranging the pairs of items")
        rows = host.transpose(given, n_items, arrangement.rank)
        host.renumber(rows, arrangement.rank)
        rows = rows if k is None else host.keep_largest(rows, k)
        return arrangement.with_term(host.transpose(rows, n_items), is_gram=False)
    if k is None or k >= problem.gram_row_bounds.max():
        return arrangement

    _require_room(arrangement, parameters, backend)
    with (algebra := backend.row_algebra).active():
        rows = backend.strongest_gram_rows(problem, k, term_floor(arrangement, parameters))
        if columns is not None:
            is_wanted = np.zeros(n_items, bool)
            is_wanted[columns] = True
            kept = algebra.xp.flatnonzero(algebra.to_device(is_wanted)[rows.indices])
            indptr = algebra.xp.searchsorted(kept, rows.indptr)
            rows = Rows(indptr, rows.indices[kept], rows.values[kept])
        has_room = can_sort(backend, (n_items, n_items), len(rows.indices), parameters)
        if not (has_room and arrangement.is_on(backend)):
            rows, algebra = algebra.download(rows), host
        return arrangement.with_term(algebra.transpose(rows, n_items), is_gram=True)


def _most_entries(arrangement: Arrangement, parameters: SlimParameters) -> int:
    problem = arrangement.problem
    k = min(parameters.row_neighbors or 0, problem.n_items)
    return int(np.minimum(problem.gram_row_bounds, k).sum())


def _require_room(arrangement: Arrangement, parameters: SlimParameters, backend: Backend) -> None:
    n_entries, k = _most_entries(arrangement, parameters), parameters.row_neighbors or 0
    if term_floor(arrangement, parameters):  # the bound is then far too high
        bands = Bands(arrangement, replace(parameters, max_neighbors=None))
        n_entries = min(n_entries, int(np.minimum(bands.chances @ bands.sizes, k) @ bands.sizes))
    held, budget = budget_on(backend, parameters, arrangement)
    scratch = BYTES_PER_ITEM * arrangement.problem.n_items * backend.n_threads
    require_memory(
        held + scratch + BYTES_PER_ENTRY * n_entries,
        f"Finding each item's {k:,} strongest neighbors",
        f"Lower {argument('row_neighbors')}, raise {argument('lambda_l1')}, or allow more memory.",
        budget,
    )


class NeighborSearch:
    """For `max_neighbors`. It runs on the host for every backend, so all break ties alike."""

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
