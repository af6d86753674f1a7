"""A model's weights, sparse or dense, behind one face."""

import copy
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.data.ids import Ids
from oxicuda_py.data.matrices import canonical_csr, on_host
from oxicuda_py.errors import DimensionMismatch, InvalidData
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import require_memory
from oxicuda_py.native.products import add_dense_scores, add_sparse_scores, scaled_values
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Rows

FLOAT32_MAX = float(np.finfo(np.float32).max)
# Rounding may carry a float32 sum a little past its exact value.
LARGEST_SCORE = FLOAT32_MAX / 2
_SCORES_AT_ONCE = 1 << 22


class Weights:
    """W as a canonical float32 CSR array or a C-contiguous float32 array, already checked."""

    def __init__(self, matrix: sp.csr_array | Floats) -> None:
        self.matrix: Any = matrix
        self.is_sparse = sp.issparse(matrix)
        self.n_items: int = matrix.shape[0]

    @classmethod
    def checked(cls, source: Any, n_items: int) -> "Weights":
        """From a matrix of unknown origin. Sparse arrays may be shared with `source`."""
        matrix = on_host(source)
        if matrix.shape != (n_items, n_items):
            raise DimensionMismatch(
                f"The weights must have a row and a column for each of the model's {n_items:,} "
                f"items, not the shape {matrix.shape}."
            )
        if sp.issparse(matrix):
            return cls(canonical_csr(matrix))
        if matrix.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                weights = cls(np.require(matrix, np.float32, ["C", "A"]))
            if np.isfinite(weights.largest):
                return weights
        raise InvalidData("The weights must be finite numbers that fit float32.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.matrix,)

    def read_only(self) -> Any:
        """A view for users. An edit in place would pass by the checks and the device's copy."""
        if not self.is_sparse:
            return _locked(self.matrix)
        view = copy.copy(self.matrix)
        view.data, view.indices, view.indptr = map(_locked, (view.data, view.indices, view.indptr))
        return view

    @cached_property
    def largest(self) -> float:
        """The largest magnitude, or NaN if there is one."""
        return _largest_magnitude(self.matrix.data if self.is_sparse else self.matrix)

    @cached_property
    def is_nonnegative(self) -> bool:
        return bool((self.matrix.data if self.is_sparse else self.matrix).min(initial=0) >= 0)

    @property
    def nbytes(self) -> int:
        return self.matrix.size * (8 if self.is_sparse else 4)

    def scaled(self, by_row: Doubles, by_column: Doubles) -> "Weights":
        """diag(by_row) · W · diag(by_column). A sparse one shares its indices with this."""
        require_memory(self.nbytes, "A rescaled copy of the weights", "Set row_top_k.")
        rows, columns = by_row.astype(np.float32), by_column.astype(np.float32)
        if not self.is_sparse:
            scaled = self.matrix * rows[:, np.newaxis]
            return Weights(np.multiply(scaled, columns, out=scaled))
        scaled = copy.copy(self.matrix)
        scaled.data = scaled_values(self._as_rows, rows, columns)
        return Weights(scaled)

    def require_finite_scores(self, histories: sp.csr_array) -> None:
        largest_value = _largest_magnitude(histories.data)
        if largest_value * self.n_items * self.largest < LARGEST_SCORE:
            return
        if abs(histories).astype(np.float64).sum(axis=1).max() * self.largest >= LARGEST_SCORE:
            raise InvalidData(
                f"History values as large as {largest_value:.3g}, times weights as large as "
                f"{self.largest:.3g}, can overflow a float32 score. Scale the values down."
            )

    def scores(self, histories: sp.csr_array) -> Floats:
        """histories @ W, as a dense array."""
        if not self.is_sparse:
            return histories @ self.matrix
        scores = np.empty(histories.shape, np.float32)
        step = max(1, _SCORES_AT_ONCE // self.n_items)
        for start in range(0, len(scores), step):
            users = slice(start, start + step)
            (histories[users] @ self.matrix).toarray(out=scores[users])
        return scores

    def scores_at(self, histories: Rows, wanted: Rows) -> Floats:
        """The entries of histories @ W that `wanted` has."""
        scored = wanted._replace(values=np.zeros(len(wanted.indices), np.float32))
        if self.is_sparse:
            add_sparse_scores(histories, self._as_rows, scored)
        else:
            add_dense_scores(histories, self.matrix, scored)
        return scored.values

    @cached_property
    def _as_rows(self) -> Rows:
        return Rows.of(self.matrix)

    def into(self, target: int, sources: Indices) -> Floats:
        """W[sources, target]."""
        if not len(sources):
            return np.empty(0, np.float32)
        return self.matrix[sources, np.full(len(sources), target)]

    def rows(self, start: int, stop: int) -> Rows:
        """The weights other than zero in these rows."""
        return Rows.of(sp.csr_array(self.matrix[start:stop]))

    def frames(
        self, ids: Ids, n_entries: int, progress: Callable[[float], None] | None
    ) -> Iterator[pd.DataFrame]:
        """All rows in order, with about `n_entries` weights in a frame."""
        if self.is_sparse:
            marks = np.arange(n_entries, self.matrix.nnz, n_entries)
            cuts = np.searchsorted(self.matrix.indptr, marks)
        else:
            cuts = np.arange(0, self.n_items, max(1, n_entries // self.n_items))
        for start, stop in pairwise(np.unique([0, *cuts, self.n_items]).tolist()):
            rows = self.rows(start, stop)
            items, neighbors = np.repeat(ids[start:stop], rows.lengths), ids[rows.indices]
            yield pd.DataFrame({"item": items, "neighbor": neighbors, "weight": rows.values})
            if progress is not None:
                progress(stop / self.n_items)


def _locked(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _largest_magnitude(values: Floats) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))
