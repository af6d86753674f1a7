"""Reading matrices that are on the device. On a GPU they are CuPy's own."""

from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp

from oxicuda_py.sparse.rows import Rows, offsets_of
from tests.cuda.cases import SparseOnDevice, interactions, untidy

ROOM = 1 << 30


def with_repeats(x):
    """CSR whose rows are unsorted, and hold repeats and zeros."""
    entries = untidy(x)
    by_user = np.argsort(entries.row, kind="stable")
    indptr = offsets_of(np.bincount(entries.row, minlength=x.shape[0]))
    return sp.csr_array((entries.data[by_user], entries.col[by_user], indptr), x.shape)


FORMS = {
    "dense": lambda x: x.toarray(),
    "dense by columns": lambda x: x.toarray(order="F").astype(np.float64),
    "csr": lambda x: x,
    "csc": lambda x: x.tocsc(),
    "coo": lambda x: x.tocoo(),
    "coo with repeats": untidy,
    "csr with repeats": with_repeats,
    "csc with repeats": lambda x: with_repeats(x.T.tocsr()).T,
}


def on_device(cupy, matrix):
    if not sp.issparse(matrix):
        return cupy.asarray(matrix)
    if cupy.__version__ == "emulated":
        return SparseOnDevice(matrix)
    return getattr(import_module("cupyx.scipy.sparse"), f"{matrix.format}_matrix")(matrix)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["binary", "ratings"])
def test_every_form_gives_the_canonical_rows(cuda, form, kind):
    backend, x = cuda(), interactions(kind, 60, 45, density=0.3)
    with backend.gpu.active():
        rows = backend.read_matrix(on_device(backend.gpu.cupy, FORMS[form](x)), ROOM)
        found = backend.row_algebra.download(rows)
    expected = Rows.of(x)._replace(values=x.data[:0] if kind == "binary" else x.data)
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(part, wanted, strict=True)


@pytest.mark.parametrize(
    ("form", "array", "value"),
    [("csr", "indices", 45), ("csc", "indptr", 10**6), ("coo", "row", -1), ("coo", "data", np.nan)],
)
def test_a_malformed_matrix_is_left_to_the_host(cuda, form, array, value):
    backend = cuda()
    with backend.gpu.active():
        matrix = on_device(backend.gpu.cupy, FORMS[form](interactions()))
        getattr(matrix, array)[5] = value
        assert backend.read_matrix(matrix, ROOM) is None
