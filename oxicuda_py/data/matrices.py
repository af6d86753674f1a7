"""From any matrix that a user may pass to a canonical float32 CSR array.

SciPy's compiled routines trust their index arrays and crash on malformed ones, so the structure of
each format is checked with NumPy before SciPy converts anything.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.errors import DimensionMismatch, InvalidData, InvalidNumItems, InvalidNumUsers

MAX_USERS = 500_000_000
MAX_ITEMS = 100_000_000
MAX_ENTRIES = int(np.iinfo(np.int32).max)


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
            f"The data has {n_entries:,} interactions, and the limit is {MAX_ENTRIES:,}. "
            "Train on a sample of the users."
        )


def on_host(source: Any) -> Any:
    """A SciPy sparse matrix or a NumPy array of any shape, from whatever stands for one."""
    is_cupy_sparse = type(source).__module__.startswith("cupy") and hasattr(source, "get")
    if is_cupy_sparse or hasattr(source, "__cuda_array_interface__"):
        if not hasattr(source, "get"):
            raise InvalidData("Of arrays on a GPU only CuPy's are read. Call cupy.asarray on it.")
        source = source.get()
    if sp.issparse(source):
        return source
    if isinstance(source, str | bytes) or hasattr(source, "__fspath__"):
        raise InvalidData(
            f"Expected interactions or a matrix, not the text {str(source)[:80]!r}. "
            "Read a file with read_interactions first."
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
        matrix = _as_one_row(matrix)
    if matrix.ndim != 2:
        raise DimensionMismatch(
            f"The data must be a 2-D matrix of users × items, not of shape {matrix.shape}."
        )
    check_shape(*matrix.shape, may_be_empty=may_be_empty)
    rows = _sparse_rows(matrix) if sp.issparse(matrix) else sp.csr_array(_real_numbers(matrix))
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


def _as_one_row(vector: Any) -> Any:
    if not sp.issparse(vector):
        return vector[np.newaxis]
    shape = (1, vector.shape[0])
    if vector.format == "csr":
        return sp.csr_array(_compressed(vector, *shape), shape=shape)
    entries = vector.tocoo()
    return _from_coordinates(entries.data, entries.row, entries.col, shape)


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
    n_rows, n_columns = shape = matrix.shape
    match matrix.format:
        case "csr":
            return sp.csr_array(_compressed(matrix, n_rows, n_columns), shape=shape)
        case "csc":
            return sp.csc_array(_compressed(matrix, n_columns, n_rows), shape=shape).tocsr()
        case "bsr":
            _require(np.ndim(matrix.data) == 3, "its data is not an array of blocks")
            _, height, width = matrix.data.shape
            tiles = height and width and n_rows % height == 0 and n_columns % width == 0
            _require(tiles, "its blocks do not divide its shape")
            parts = _compressed(matrix, n_rows // height, n_columns // width, data_ndim=3)
            return sp.bsr_array(parts, shape=shape).tocsr()
        case "coo":
            return _from_coordinates(matrix.data, matrix.row, matrix.col, shape)
        case "lil":
            return _from_lists(matrix)
        case "dok":
            rows, columns = np.array(list(matrix.keys()), np.int64).reshape(-1, 2).T
            return _from_coordinates(np.array(list(matrix.values())), rows, columns, shape)
        case "dia":
            return _from_diagonals(matrix)
    raise InvalidData(f"The sparse format {matrix.format!r} is not read. Call tocsr() on it.")


def _compressed(matrix: Any, n_major: int, n_minor: int, data_ndim: int = 1) -> tuple[Any, ...]:
    indptr, indices = _integers(matrix.indptr, "indptr"), _integers(matrix.indices, "indices")
    values = np.asarray(matrix.data)
    _require(len(indptr) == n_major + 1, "the length of indptr does not match its shape")
    _require(indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all(), "indptr does not rise from 0")
    _require(values.ndim == data_ndim, "its data has the wrong number of dimensions")
    _require(len(values) == len(indices), "its data and indices differ in length")
    n_entries = int(indptr[-1])
    _require(n_entries <= len(indices), "indptr points past the end of its indices")
    _require_within(indices[:n_entries], n_minor)
    return _real_numbers(values[:n_entries]), indices[:n_entries], indptr


def _from_coordinates(values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> sp.csr_array:
    rows, columns = _integers(rows, "row"), _integers(columns, "col")
    same_length = np.shape(values) == rows.shape == columns.shape
    _require(same_length, "its data and coordinates differ in length")
    _require_within(rows, shape[0])
    _require_within(columns, shape[1])
    values = _real_numbers(np.asarray(values)).astype(np.float64, copy=False)
    return sp.coo_array((values, (rows, columns)), shape=shape).tocsr()


def _from_lists(matrix: Any) -> sp.csr_array:
    lengths = [len(row) for row in matrix.rows]
    consistent = len(lengths) == matrix.shape[0] and lengths == [len(row) for row in matrix.data]
    _require(consistent, "its lists of indices and of values differ in length")
    columns = [column for row in matrix.rows for column in row]
    values = np.array([value for row in matrix.data for value in row])
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return _from_coordinates(values, rows, columns if columns else rows, matrix.shape)


def _from_diagonals(matrix: Any) -> sp.csr_array:
    offsets, values = _integers(matrix.offsets, "offsets"), np.asarray(matrix.data)
    _require(values.ndim == 2 and len(values) == len(offsets), "its offsets do not match its data")
    diagonals, columns = np.nonzero(values[:, : matrix.shape[1]])
    rows = columns - offsets[diagonals].astype(np.int64)
    inside = (rows >= 0) & (rows < matrix.shape[0])
    entries = values[diagonals[inside], columns[inside]]
    return _from_coordinates(entries, rows[inside], columns[inside], matrix.shape)


def _integers(source: Any, name: str) -> NDArray[np.integer]:
    array = np.asarray(source)
    _require(array.ndim == 1 and array.dtype.kind in "iu", f"{name} is not a vector of integers")
    return array


def _require_within(indices: NDArray[np.integer], length: int) -> None:
    inside = not len(indices) or (indices.min() >= 0 and indices.max() < length)
    _require(inside, "an index lies outside its shape")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise InvalidData(f"The sparse matrix is malformed: {fault}. Build it again.")
