"""A model's weights, sparse or dense, behind one face."""

from typing import Any

import numpy as np

from oxicuda_py.errors import DimensionMismatch, InvalidData
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import require_memory
from oxicuda_py.sparse.rows import Floats, Rows, read_only

FLOAT32_MAX = float(np.finfo(np.float32).max)
_SCORES_AT_ONCE = 1 << 22


class Weights:
    """W as rows with ascending indices, or as a C-contiguous float32 array. It is checked."""

    def __init__(self, stored: Any) -> None:
        """A CSR matrix is taken as its rows."""
        self.is_sparse = not isinstance(stored, np.ndarray)
        self.stored: Any = Rows.of(stored) if hasattr(stored, "tocsr") else stored
        self.n_items: int = self.stored.n_rows if self.is_sparse else len(self.stored)
        self.values: Floats = getattr(self.stored, "values", stored)

    @classmethod
    def checked(cls, source: Any, n_items: int) -> "Weights":
        """From a matrix of unknown origin. A dense one is not copied."""
        if type(source) is not np.ndarray:
            from oxicuda_py.data.matrices import canonical_csr, on_host

            source = on_host(source)
        if source.shape != (n_items, n_items):
            raise DimensionMismatch(
                f"The weights must have a row and a column for each of the model's {n_items:,} "
                f"items, not the shape {source.shape}."
            )
        if not isinstance(source, np.ndarray):
            # Indices that the caller can still write to must not reach compiled code.
            return cls(canonical_csr(source).copy())
        if source.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                weights = cls(np.require(source, np.float32, ["C", "A"]))
            if np.isfinite(weights.largest):
                return weights
        raise InvalidData("The weights must be finite numbers that fit float32.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.stored,)

    @property
    def matrix(self) -> Any:
        """As a SciPy CSR array or a NumPy array, which shares its memory with this."""
        return self.stored.to_csr(self.n_items) if self.is_sparse else self.stored

    @property
    def size(self) -> int:
        return int(self.values.size)

    @property
    def for_ranker(self) -> Any:
        return self.matrix

    def read_only(self) -> Any:
        matrix = self.matrix
        if self.is_sparse:
            matrix.has_canonical_format = True
        return read_only(matrix)

    @cached_property
    def largest(self) -> float:
        """The largest magnitude, or NaN if there is one."""
        return largest_magnitude(self.values)

    @cached_property
    def is_nonnegative(self) -> bool:
        return bool(self.values.min(initial=0) >= 0)

    def require_room_for_copy(self, purpose: str) -> None:
        needed = self.values.size * (8 if self.is_sparse else 4)
        require_memory(needed, f"A copy of the weights {purpose}", "Set row_top_k.")

    def scaled(self, by_row: Floats, by_column: Floats) -> "Weights":
        """diag(by_row) · W · diag(by_column). A sparse one shares its indices with this."""
        self.require_room_for_copy("to rescale")
        if not self.is_sparse:
            scaled = self.stored * by_row[:, np.newaxis]
            return Weights(np.multiply(scaled, by_column, out=scaled))
        from oxicuda_py.native.products import scaled_values

        return Weights(self.stored._replace(values=scaled_values(self.stored, by_row, by_column)))

    def plus_diagonal(self, diagonal: Floats) -> "Weights":
        import scipy.sparse as sp

        self.require_room_for_copy("for repeats")
        if self.is_sparse:
            return Weights(self.matrix + sp.diags_array(diagonal, format="csr"))
        summed = self.stored.copy()
        np.fill_diagonal(summed, summed.diagonal() + diagonal)
        return Weights(summed)

    def with_last_row(self, row: Floats) -> "Weights":
        """With one more item, which has these weights and is given none."""
        self.require_room_for_copy("for the blend")
        if not self.is_sparse:
            extended = np.pad(self.stored, (0, 1))
            extended[-1, :-1] = row
            return Weights(extended)
        (indptr, indices, values), items = self.stored, np.flatnonzero(row).astype(np.int32)
        indptr = np.append(indptr, indptr[-1] + len(items))
        return Weights(Rows(indptr, np.append(indices, items), np.append(values, row[items])))

    def scores(self, histories: Rows) -> Floats:
        """histories @ W, as a dense array."""
        given, matrix = histories.to_csr(self.n_items), self.matrix
        if not self.is_sparse:
            return given @ matrix
        scores = np.empty(given.shape, np.float32)
        step = max(1, _SCORES_AT_ONCE // self.n_items)
        for start in range(0, len(scores), step):
            users = slice(start, start + step)
            (given[users] @ matrix).toarray(out=scores[users])
        return scores

    def scores_at(self, histories: Rows, wanted: Rows) -> Floats:
        """The entries of histories @ W that `wanted` has."""
        from oxicuda_py.native.products import add_dense_scores, add_sparse_scores

        scored = wanted._replace(values=np.zeros(len(wanted.indices), np.float32))
        if self.is_sparse:
            add_sparse_scores(histories, self.stored, scored, np.zeros(self.n_items, np.float32))
        else:
            add_dense_scores(histories, self.stored, scored)
        return scored.values


class DeviceWeights(Weights):
    """A trial's W of SLIM, ranked on the GPU that solved it. It comes to the host only if read."""

    is_sparse = is_nonnegative = True

    def __init__(self, algebra: Any, rows: Rows) -> None:
        self._algebra, self._rows, self.n_items = algebra, rows, rows.n_rows

    @cached_property
    def stored(self) -> Rows:
        with self._algebra.active():
            rows = self._algebra.download(self._rows)
        return Rows.of(rows.to_csr(self.n_items).sorted_indices())

    @cached_property
    def values(self) -> Floats:
        return self.stored.values

    @property
    def size(self) -> int:
        return len(self._rows.values)

    @property
    def for_ranker(self) -> Rows:
        return self._rows

    @cached_property
    def largest(self) -> float:
        with self._algebra.active():
            return float(self._rows.values.max()) if self.size else 0.0

    def scaled(self, by_row: Floats, by_column: Floats) -> Weights:
        with (algebra := self._algebra).active():
            scales = map(algebra.to_device, (by_row, by_column))
            return DeviceWeights(algebra, algebra.scaled(self._rows, *scales))

    def plus_diagonal(self, diagonal: Floats) -> Weights:
        """Each row is copied with one entry more, which is then overwritten."""
        with (algebra := self._algebra).active():
            xp, rows = algebra.xp, self._rows
            padded = (xp.concatenate([part, xp.zeros(1, part.dtype)]) for part in rows[1:])
            longer = algebra.gather(*padded, rows.indptr[:-1], rows.lengths + 1)
            lasts = longer.indptr[1:] - 1
            longer.indices[lasts] = xp.arange(self.n_items, dtype=np.int32)
            longer.values[lasts] = algebra.to_device(diagonal)
        return DeviceWeights(algebra, longer)

    def with_last_row(self, row: Floats) -> Weights:
        items = np.flatnonzero(row).astype(np.int32)
        last = Rows(np.array([self.size + len(items)], np.int64), items, row[items])
        with (algebra := self._algebra).active():
            parts = zip(self._rows, algebra.upload(last), strict=True)
            return DeviceWeights(algebra, Rows(*(algebra.xp.concatenate(each) for each in parts)))


def largest_magnitude(values: Floats) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))
