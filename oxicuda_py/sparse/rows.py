"""Sparse rows in the one form that compiled code takes."""

from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import scipy.sparse as sp

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int32]
Offsets = NDArray[np.int64]


class Rows(NamedTuple):
    """CSR arrays, contiguous and already checked. No row holds an index twice."""

    indptr: Offsets
    indices: Indices
    values: Floats

    @classmethod
    def of(cls, matrix: "sp.csr_array") -> "Rows":
        # Writeable, because Numba compiles everything again for a read-only array.
        return cls(
            np.require(matrix.indptr, np.int64, ["C", "W"]),
            np.require(matrix.indices, np.int32, ["C", "W"]),
            np.require(matrix.data, np.float32, ["C", "W"]),
        )

    @classmethod
    def of_dense(cls, matrix: Floats) -> "Rows":
        """With its zeros stored too."""
        n_rows, width = matrix.shape
        indices = np.tile(np.arange(width, dtype=np.int32), n_rows)
        return cls(width * np.arange(n_rows + 1, dtype=np.int64), indices, matrix.ravel())

    @classmethod
    def empty(cls, n_rows: int) -> "Rows":
        return cls.with_room(n_rows, 0)

    @classmethod
    def with_room(cls, n_rows: int, n_entries: int) -> "Rows":
        """Empty rows to append to. Only the pages that are written become resident."""
        indices, values = np.empty(n_entries, np.int32), np.empty(n_entries, np.float32)
        return cls(np.zeros(n_rows + 1, np.int64), indices, values)

    def trimmed(self) -> "Rows":
        """Without the room that was not used, which it releases."""
        end = self.indptr[-1]
        return Rows(self.indptr, self.indices[:end].copy(), self.values[:end].copy())

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> Offsets:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def to_csr(self, width: int) -> "sp.csr_array":
        import scipy.sparse as sp

        # With a 64-bit indptr SciPy would widen the indices too.
        fits_int32 = len(self.indices) <= np.iinfo(np.int32).max
        indptr = self.indptr.astype(np.int32) if fits_int32 else self.indptr
        return sp.csr_array((self.values, self.indices, indptr), shape=(self.n_rows, width))


def read_only(data: Any) -> Any:
    """A view of an array or a CSR matrix for users, whose edits would pass by every check."""
    if isinstance(data, np.ndarray):
        view: Any = data.view()
        view.flags.writeable = False
    else:
        view = copy(data)
        view.data, view.indices, view.indptr = map(
            read_only, (data.data, data.indices, data.indptr)
        )
    return view


def offsets_of(lengths: NDArray[np.integer | np.bool_]) -> Offsets:
    """The indptr of rows with these lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
