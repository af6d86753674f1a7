"""The operations on sparse rows that a fit is written over, and their host form."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from oxicuda_py.native import head, products, pruning, rearrange, summaries
from oxicuda_py.sparse.rows import Rows

if TYPE_CHECKING:
    import scipy.sparse as sp

    from oxicuda_py.backends.algebra import Array
    from oxicuda_py.backends.problem import Problem
    from oxicuda_py.sparse.rows import Indices


class RowAlgebra(Protocol):
    """Arrays and `Rows` are those of `xp`, and are used only inside `with algebra.active()`.

    No result depends on threads or timing. On a device, X has no values where all are 1.
    """

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""

    @property
    def on_host(self) -> bool: ...

    def active(self) -> AbstractContextManager[None]: ...

    # Each of these leaves alone what is there already.

    def to_device(self, array: Array) -> Array: ...

    def to_host(self, array: Array) -> Array: ...

    def upload(self, rows: Rows) -> Rows: ...

    def download(self, rows: Rows) -> Rows: ...

    def upload_interactions(self, matrix: sp.csr_array | Rows) -> Rows:
        """X from the host, by users or by items."""

    def numbers(self, indices: Indices) -> Array:
        """As `to_device`, but numbers that rise by even steps are made there and not sent."""

    def look_up(self, table: np.ndarray, keys: Array, keys_on_host: Array) -> Array:
        """table[keys], for a table on the host. Only the entries in use are sent."""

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

    def sums_at_indices(self, rows: Rows, counts: Array) -> Array:
        """Σ counts[index] for each row, which must fit 32 bits."""

    def largest_values(self, rows: Rows) -> Array:
        """Of positive values, and 0 for an empty row."""

    def energies(self, rows: Rows, problem: Problem, lambda_l2: float) -> Array:
        """For each row w of weights, a lower bound on ‖Xw‖² plus its ridge penalty."""

    def head_rows(self, problem: Problem, n_head: int) -> tuple[Array, Rows]:
        """The parts of `HeadRows`."""

    def head_entry_bound(self, problem: Problem, n_head: int) -> int:
        """The sum over users of their head items × their tail items."""


@dataclass(frozen=True)
class HostRows:
    """`RowAlgebra` on NumPy and compiled loops."""

    n_threads: int = 1
    xp: ClassVar[Any] = np
    on_host: ClassVar[bool] = True

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def to_device(self, array: Any) -> Any:
        return array

    to_host = upload = download = numbers = to_device

    def upload_interactions(self, matrix: sp.csr_array | Rows) -> Rows:
        return matrix if isinstance(matrix, Rows) else Rows.of(matrix)

    def look_up(self, table: np.ndarray, keys: Array, keys_on_host: Array) -> Array:
        return table[keys]

    def count(self, indices: Array, width: int) -> Array:
        return np.bincount(indices, minlength=width)

    def transpose(self, rows: Rows, width: int, new_index: Array | None = None) -> Rows:
        return rearrange.transpose(rows, width, self.n_threads, new_index)

    def take(self, rows: Rows, which: Array) -> Rows:
        return rearrange.take_rows(rows, which)

    def join(self, parts: list[tuple[Array, Rows]], n_rows: int) -> Rows:
        return rearrange.join_rows(parts, n_rows, self.n_threads)

    def renumber(self, rows: Rows, new_index: Array) -> None:
        rearrange.renumber(rows, new_index)

    def keep_largest(self, rows: Rows, k: int) -> Rows:
        return pruning.keep_largest(rows, k)

    def scaled(self, rows: Rows, by_row: Array, by_column: Array) -> Rows:
        return rows._replace(values=products.scaled_values(rows, by_row, by_column))

    def squared_norms(self, rows: Rows) -> Array:
        return summaries.squared_norms(rows)

    def sums_at_indices(self, rows: Rows, counts: Array) -> Array:
        return summaries.sums_at_indices(rows, counts)

    def largest_values(self, rows: Rows) -> Array:
        return summaries.largest_values(rows)

    def energies(self, rows: Rows, problem: Problem, lambda_l2: float) -> Array:
        share = float(problem.nonnegative)
        return summaries.energies(rows, problem.norms, share, problem.ridge_scales, lambda_l2)

    def head_rows(self, problem: Problem, n_head: int) -> tuple[Array, Rows]:
        by_user, by_item = problem.by_user, problem.by_item
        return head.head_rows(by_user, by_item, problem.reach, n_head, self.n_threads)

    def head_entry_bound(self, problem: Problem, n_head: int) -> int:
        return head.head_entry_bound(problem.by_user, n_head)


ON_HOST: RowAlgebra = HostRows()


def is_on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray)
