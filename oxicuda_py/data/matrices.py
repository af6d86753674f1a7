"""From any matrix that a user may pass to a canonical float32 CSR array.

SciPy's compiled routines trust their index arrays and crash on malformed ones, so each matrix is
checked before it is converted.
"""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.errors import (
    DimensionMismatch,
    InvalidData,
    InvalidNumItems,
    InvalidNumUsers,
    RecsysError,
)
from oxicuda_py.host.memory import require_memory

MAX_USERS = 500_000_000
MAX_ITEMS = 100_000_000
MAX_ENTRIES = int(np.iinfo(np.int32).max)
_CELLS_AT_ONCE = 1 << 22
_BYTES_PER_ENTRY = 32

_COMPRESSED = {"csr": sp.csr_array, "csc": sp.csc_array, "bsr": sp.bsr_array}


def check_shape(n_users: int, n_items: int, *, may_be_empty: bool = False) -> None:
    for count, limit, what, error in (
        (n_users, MAX_USERS, "users", InvalidNumUsers),
        (n_items, MAX_ITEMS, "items", InvalidNumItems),
    ):
        if count == 0 and not may_be_empty:
            raise error(f"The data has no {what}. It needs at least one user and one item.")
        if count > limit:
            raise error(
                f"The data has {count:,} {what}, and the limit is {limit:,}. If large ids were "
                "used as positions in a matrix, pass a DataFrame of ids instead."
            )


def check_entry_count(n_entries: int) -> None:
    if n_entries > MAX_ENTRIES:
        raise InvalidData(
            f"The data has at least {n_entries:,} interactions, and the limit is {MAX_ENTRIES:,}. "
            "Train on a sample of the users."
        )


def is_cupys(source: Any) -> bool:
    """Whether it is an array or a sparse matrix of CuPy's."""
    is_named = type(source).__module__.startswith("cupy")
    return (is_named or hasattr(source, "__cuda_array_interface__")) and hasattr(source, "get")


def on_host(source: Any) -> Any:
    """A SciPy sparse matrix or a NumPy array of any shape, from whatever stands for one."""
    if is_cupys(source):
        source = source.get()
    elif hasattr(source, "__cuda_array_interface__"):
        raise InvalidData("Of arrays on a GPU only CuPy's are read. Call cupy.asarray on it.")
    if sp.issparse(source):
        return source
    if isinstance(source, str | bytes) or hasattr(source, "__fspath__"):
        raise InvalidData(
            f"Expected interactions or a matrix, not the text {str(source)[:80]!r}. "
            "Read a file with read_interactions first."
        )
    if isinstance(source, Mapping | Set | Iterator) or hasattr(source, "collect"):
        raise InvalidData(
            f"A {type(source).__name__} is not read as interactions. Give a DataFrame with the "
            "columns user and item, a list of such rows, or a matrix."
        )
    try:
        return np.asarray(np.ma.filled(source, 0) if np.ma.isMaskedArray(source) else source)
    except ValueError:
        raise DimensionMismatch("The rows of the matrix must all have the same length.") from None


def canonical_csr(
    source: Any, *, may_be_empty: bool = False, may_be_vector: bool = False
) -> sp.csr_array:
    """Sorted float32 rows without duplicates or stored zeros. Duplicates add up, as in SciPy.

    The result may share arrays with a `source` that is already in this form.
    """
    matrix = on_host(source)
    if matrix.ndim == 1 and may_be_vector:
        matrix = (_sparse_rows(matrix) if sp.issparse(matrix) else matrix).reshape(1, -1)
    if matrix.ndim != 2:
        raise DimensionMismatch(
            f"The data must be a 2-D matrix of users × items, not of shape {matrix.shape}."
        )
    check_shape(*matrix.shape, may_be_empty=may_be_empty)
    rows = _sparse_rows(matrix) if sp.issparse(matrix) else _dense_rows(matrix)
    check_entry_count(rows.nnz)
    if not rows.has_canonical_format:
        rows = rows.astype(np.float64, copy=True)  # so that small integer types do not wrap
        rows.sum_duplicates()
    values = _finite_float32(rows)
    indices, indptr = (
        np.require(part, np.int32, ("C", "A")) for part in (rows.indices, rows.indptr)
    )
    result = sp.csr_array((values, indices, indptr), shape=rows.shape)
    if not values.all():
        result = result.copy()
        result.eliminate_zeros()
    result.has_canonical_format = True
    return result


def _dense_rows(matrix: NDArray[Any]) -> sp.csr_array:
    """A large array's entries are counted first, since SciPy would take many bytes for each."""
    if matrix.size > _CELLS_AT_ONCE and matrix.dtype.kind in "biuf":
        n_entries, step = 0, max(1, _CELLS_AT_ONCE // matrix.shape[1])
        for first in range(0, len(matrix), step):
            n_entries += int(np.count_nonzero(matrix[first : first + step] != 0))
            check_entry_count(n_entries)
        remedy = "Give a sparse matrix, or a sample of the users."
        require_memory(_BYTES_PER_ENTRY * n_entries, "Converting the dense array", remedy)
    return sp.csr_array(_real_numbers(matrix))


def _real_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """The values in a type that SciPy's sparse routines take."""
    if values.dtype == object and not any(isinstance(value, str) for value in values.flat):
        try:
            return values.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            pass
    if values.dtype.kind not in "biuf":
        raise InvalidData(
            f"A matrix must hold real numbers, not {values.dtype}. "
            "Pass rows of ids as a DataFrame with the columns user and item."
        )
    if values.dtype == np.float16 or not values.dtype.isnative:
        return values.astype(np.float64)
    return values


def _finite_float32(rows: sp.csr_array) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        values = np.require(rows.data, np.float32, ("C", "A"))
    finite = np.isfinite(values)
    if not finite.all():
        entry = int(finite.argmin())
        row = np.searchsorted(rows.indptr, entry, side="right") - 1
        raise InvalidData(
            f"The value in row {row}, column {rows.indices[entry]} is {rows.data[entry]}. Values "
            "must be finite and fit float32: use 0 for no interaction, and scale large ones down."
        )
    return values


def _sparse_rows(matrix: Any) -> sp.csr_array:
    """A new CSR object, so that no cached flag of the input is believed or changed."""
    try:
        return _rebuilt(matrix).tocsr()
    except RecsysError:
        raise
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise InvalidData(f"The sparse matrix is malformed: {error}. Build it again.") from None


def _rebuilt(matrix: Any) -> Any:
    """The matrix, made again from its parts by a constructor that checks them."""
    if matrix.format in _COMPRESSED:
        parts = _real_numbers(np.asarray(matrix.data)), *_integers(matrix.indices, matrix.indptr)
        rebuilt = _COMPRESSED[matrix.format](parts, shape=matrix.shape)
        rebuilt.check_format(full_check=True)
        if (np.diff(rebuilt.indptr) < 0).any():  # which SciPy skips if it ends at 0
            raise ValueError("indptr does not rise from 0")
        return rebuilt
    if matrix.format == "dia":
        parts = _real_numbers(np.asarray(matrix.data)), *_integers(matrix.offsets)
        return sp.dia_array(parts, shape=matrix.shape)
    if matrix.format == "lil":  # its own conversions trust the lists
        pairs = zip(range(matrix.shape[0]), matrix.rows, matrix.data, strict=True)
        cells = [(v, row, c) for row, cs, vs in pairs for c, v in zip(cs, vs, strict=True)]
        values, *places = (
            map(np.array, zip(*cells, strict=True)) if cells else np.empty((3, 0), int)
        )
    else:
        entries = matrix if matrix.format == "coo" else matrix.tocoo()
        values, places = np.asarray(entries.data), entries.coords
    values = _real_numbers(values).astype(np.float64, copy=False)
    return sp.coo_array((values, _integers(*places)), shape=matrix.shape)


def _integers(*arrays: Any) -> tuple[NDArray[np.integer], ...]:
    """SciPy would round fractions down without a word."""
    if any(np.asarray(array).dtype.kind not in "iu" for array in arrays):
        raise ValueError("its indices are not integers")
    return tuple(map(np.asarray, arrays))
