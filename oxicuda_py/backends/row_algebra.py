"""The operations on sparse rows that a fit is written over, and their host form."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Array
from oxicuda_py.host.memory import LESS_DATA, require_memory
from oxicuda_py.native import products, pruning, rearrange, summaries
from oxicuda_py.sparse.rows import Rows


class RowAlgebra(Protocol):
    """Arrays and `Rows` are those of `xp`, and are used only inside `with algebra.active()`.

    No result depends on threads or timing. A transfer leaves alone what is there already.
    """

    xp: Any  # NumPy or CuPy

    def active(self) -> AbstractContextManager[None]: ...

    def require_memory(self, needed: int, what: str) -> None: ...

    def to_device(self, array: Array) -> Array: ...

    def to_host(self, array: Array) -> Array: ...

    def upload(self, rows: Rows) -> Rows: ...

    def download(self, rows: Rows) -> Rows: ...

    def upload_interactions(self, matrix: sp.csr_array | Rows) -> Rows:
        """X from the host, by users or by items. On a device it has no values if all are 1."""

    def count(self, indices: Array, width: int) -> Array:
        """How often each index occurs."""

    def transpose(self, rows: Rows, width: int, new_index: Array | None = None) -> Rows:
        """With ascending indices. Column c becomes row `new_index[c]`, if that is given."""

    def take(self, rows: Rows, which: Array) -> Rows: ...

    def join(self, parts: list[tuple[Array, Rows]], n_rows: int) -> Rows:
        """One matrix from parts, each with its rows' numbers. It empties the list."""

    def renumber(self, rows: Rows, new_index: Array) -> None:
        """Replace each index i by `new_index[i]`, in place."""

    def keep_largest(self, rows: Rows, k: int) -> Rows:
        """Each row's k largest magnitudes, in their old order. Of equals, the lowest indices."""

    def scaled(self, rows: Rows, by_row: Array, by_column: Array) -> Rows:
        """Each value times its row's float32 factor, and then times its column's."""

    def squared_norms(self, rows: Rows) -> Array:
        """In float64."""

    def weighted_squares(self, rows: Rows, factors: Array) -> Array:
        """Σ factors[index] × value² for each row, in float64."""

    def sums_at_indices(self, rows: Rows, counts: Array) -> Array:
        """Σ counts[index] for each row. Only the lowest 32 bits need be right."""

    def largest_values(self, rows: Rows) -> Array:
        """Of positive values, and 0 for an empty row."""


class HostRows:
    """`RowAlgebra` on NumPy and compiled loops."""

    xp: Any = np
    take = staticmethod(rearrange.take_rows)
    renumber = staticmethod(rearrange.renumber)
    keep_largest = staticmethod(pruning.keep_largest)
    squared_norms = staticmethod(summaries.squared_norms)
    weighted_squares = staticmethod(summaries.weighted_squares)
    sums_at_indices = staticmethod(summaries.sums_at_indices)
    largest_values = staticmethod(summaries.largest_values)

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def require_memory(self, needed: int, what: str) -> None:
        require_memory(needed, what, f"Free some memory, or {LESS_DATA}.")

    def to_device(self, array: Any) -> Any:
        return array

    to_host = upload = download = to_device

    def upload_interactions(self, matrix: sp.csr_array | Rows) -> Rows:
        return matrix if isinstance(matrix, Rows) else Rows.of(matrix)

    def count(self, indices: Array, width: int) -> Array:
        return np.bincount(indices, minlength=width)

    def transpose(self, rows: Rows, width: int, new_index: Array | None = None) -> Rows:
        return rearrange.transpose(rows, width, self.n_threads, new_index)

    def join(self, parts: list[tuple[Array, Rows]], n_rows: int) -> Rows:
        return rearrange.join_rows(parts, n_rows, self.n_threads)

    def scaled(self, rows: Rows, by_row: Array, by_column: Array) -> Rows:
        return rows._replace(values=products.scaled_values(rows, by_row, by_column))


ON_HOST: RowAlgebra = HostRows()
