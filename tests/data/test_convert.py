"""Matrices, ids and histories on their way to a model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.io.convert import as_histories, as_interactions

DENSE = np.array([[1, 0, 200, 0], [0, 0, 0, 0], [5, 2, 0, 0], [0, 3, 0, 0]])
FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]


def untidy():
    """Unsorted, with a stored zero, a pair that cancels and one that overflows int8."""
    values = np.array([100, 1, 100, 0, 2, 5, 3, 7, -7], np.int8)
    indices, indptr = np.array([2, 0, 2, 1, 1, 0, 1, 3, 3]), np.array([0, 3, 4, 6, 9])
    matrix = sp.csr_array((values, indices, indptr), shape=(4, 4))
    matrix.has_canonical_format = True  # a stale flag
    return matrix


def read_only():
    matrix = sp.csr_array(DENSE.astype(np.float32))
    matrix.data = np.repeat(matrix.data, 2)[::2]
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


@pytest.mark.parametrize(
    "source",
    [
        *(kind(DENSE).asformat(form) for kind in (sp.csr_array, sp.csr_matrix) for form in FORMATS),
        *(DENSE.astype(dtype) for dtype in ("u1", "f2", "f8", ">f4", object)),
        sp.bsr_array(DENSE, blocksize=(2, 2)),
        DENSE.tolist(),
        np.asfortranarray(DENSE),
        np.ma.masked_equal(np.where(DENSE, DENSE, 9), 9),
        untidy(),
        read_only(),
    ],
)
def test_any_matrix_becomes_the_same_clean_csr_and_is_untouched(source):
    before = pickle.dumps(source)
    matrix, clean = as_interactions(source).matrix, sp.csr_array(DENSE)
    assert type(matrix) is sp.csr_array
    assert (matrix.dtype, matrix.indices.dtype) == (np.float32, np.int32)
    for part in ("data", "indices", "indptr"):
        assert getattr(matrix, part).tolist() == getattr(clean, part).tolist()
    assert pickle.dumps(source) == before


def test_booleans_are_ones():
    assert np.array_equal(as_interactions(sp.csr_array(DENSE > 0)).matrix.toarray(), DENSE > 0)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("form", "part", "damage"),
    [
        *(
            (form, part, damage)
            for form in ("csr", "csc", "bsr")
            for part, damage in [
                ("indices", lambda array: changed(array, 0, 10**9)),
                ("indices", lambda array: changed(array, 0, -1)),
                ("indices", lambda array: changed(array.astype(np.int64), 0, 2**32)),
                ("indices", lambda array: array.astype(float)),
                ("indptr", lambda array: changed(array, 1, 10**9)),
                ("indptr", lambda array: changed(array, -1, 10**9)),
                ("indptr", lambda array: changed(array, 0, -5)),
                ("indptr", lambda array: array[:-1]),
                ("data", lambda array: array[:-1]),
            ]
        ),
        ("coo", "row", lambda array: changed(array, 0, 10**9)),
        ("coo", "col", lambda array: changed(array, 0, -1)),
        ("coo", "data", lambda array: array[:-1]),
        ("lil", "rows", lambda rows: changed(rows, 0, [0, 10**9])),
        ("lil", "rows", lambda rows: changed(rows, 0, [0, 1, 2])),
        ("dia", "offsets", lambda array: array[:-1]),
    ],
)
def test_malformed_structure_never_reaches_scipy(form, part, damage):
    matrix = sp.csr_array(DENSE).asformat(form)
    setattr(matrix, part, damage(getattr(matrix, part)))
    with pytest.raises(ox.InvalidData, match="malformed"):
        as_interactions(matrix)


@pytest.mark.parametrize(
    ("source", "error", "complaint"),
    [
        ([[1, 2], [3, np.nan]], ox.InvalidData, "row 1, column 1 is nan"),
        (sp.coo_array([[0, -np.inf]]), ox.InvalidData, "row 0, column 1 is -inf"),
        ([[1e39]], ox.InvalidData, "float32"),
        ([[1, None]], ox.InvalidData, "column 1 is nan"),
        ([[1j]], ox.InvalidData, "real numbers"),
        ([(1, 2), ("u1", "a")], ox.InvalidData, "DataFrame"),
        ([1, 2], ox.DimensionMismatch, "2-D"),
        (None, ox.DimensionMismatch, "2-D"),
        (np.ones((2, 2, 2)), ox.DimensionMismatch, "2-D"),
        ([[1], [1, 2]], ox.DimensionMismatch, "same length"),
        (np.ones((0, 3)), ox.InvalidNumUsers, "no users"),
        (sp.csr_array((3, 0)), ox.InvalidNumItems, "no items"),
        (sp.coo_array((10**12, 2)), ox.InvalidNumUsers, "limit"),
        (sp.csr_array((2, 10**12)), ox.InvalidNumItems, "limit"),
    ],
)
def test_bad_matrices_are_refused(source, error, complaint):
    with pytest.raises(error, match=complaint):
        as_interactions(source)


def test_the_constructor_copies_and_checks_its_ids():
    matrix = sp.csr_array(DENSE.astype(np.float32))
    data = ox.Interactions(matrix, item_ids=list("abcd"))
    matrix.data[:] = 0
    assert np.array_equal(pickle.loads(pickle.dumps(data)).matrix.toarray(), DENSE)
    with pytest.raises(ox.DimensionMismatch, match="3 ids"):
        ox.Interactions(DENSE, user_ids=[1, 2, 3])
    with pytest.raises(ox.InvalidData, match="'7' repeats"):
        ox.Interactions(DENSE, user_ids=[7, "7", "a", "b"])


def test_an_integer_matches_no_padded_spelling():
    assert IdIndex([5, 7, -1]).find(["7", "07", "+7", "7.0", "-1", "9" * 30]).tolist() == [
        1,
        -1,
        -1,
        1,
        2,
        -1,
    ]
    assert IdIndex(["07", "7"]).find([7, 8]).tolist() == [1, -1]
    assert IdIndex(range(3)).find([2, 3, -1]).tolist() == [2, -1, -1]
    assert IdIndex(["a"]).find([]).tolist() == []
    with pytest.raises(ox.UnknownId, match="Unknown item: 'b'"):
        IdIndex(["a"]).require(["a", "b"], "item")
    with pytest.raises(ox.InvalidData, match="mask"):
        IdIndex(range(3)).find(np.array([True, False, True]))


def test_histories_are_matched_by_id_and_read_by_the_models_rule():
    rows = [
        ("u", "a", 0),
        ("u", "c", 2),
        ("u", "c", 3),
        ("u", "x", 5),
        ("v", "b", 4),
        ("v", "x", 1),
    ]
    frame, catalogue = pd.DataFrame(rows, columns=["user", "item", "rating"]), IdIndex(list("cba"))
    for source in (frame, ox.read_interactions(frame, threshold=5)):
        summed = as_histories(source, catalogue, ValueRule(duplicates="sum"), users=["v", "u", "v"])
        assert summed.values.to_csr(3).toarray().tolist() == [[0, 4, 0], [5, 0, 0], [0, 4, 0]]
        assert summed.seen.indices.tolist() == [1, 0, 2, 1]
        assert (summed.user_ids.tolist(), len(summed.unknown)) == (["v", "u", "v"], 1)
        binary = as_histories(source, catalogue, ValueRule(binary=True))
        assert binary.values.to_csr(3).toarray().tolist() == [[1, 0, 1], [0, 1, 0]]


def test_a_threshold_applies_to_a_vector_of_ratings_but_not_of_ones():
    catalogue, rule = IdIndex(range(3)), ValueRule(binary=True, threshold=4)
    for vector in ([5, 0, 2], sp.coo_array(np.array([5, 0, 2]))):
        history = as_histories(vector, catalogue, rule)
        assert history.single
        assert history.values.to_csr(3).toarray().tolist() == [[1, 0, 0]]
        assert history.seen.to_csr(3).toarray().tolist() == [[1, 0, 1]]
    assert as_histories([1, 0, 1], catalogue, rule).values.to_csr(3).toarray().tolist() == [
        [1, 0, 1]
    ]
    with pytest.raises(ox.DimensionMismatch, match="3 items"):
        as_histories([1, 0], catalogue, rule)
