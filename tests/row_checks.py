"""Checks of a backend's operations on sparse rows, against SciPy. Each takes an active algebra."""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from oxicuda_py.backends.problem import Problem
from oxicuda_py.native.head import head_rows
from oxicuda_py.sparse.rows import Rows


def uneven(values, n_rows=70, width=150):
    """Rows from empty to longer than a block, and an empty last column."""
    rng = np.random.default_rng(0)
    present = rng.random((n_rows, width)) < rng.choice([0, 0.02, 0.2, 0.9], (n_rows, 1))
    present[:, -1] = False
    return sp.csr_array((present * rng.choice(values, present.shape)).astype(np.float32))


POSITIVE, SIGNED = uneven(np.linspace(0.1, 3, 50)), uneven([-2, -1, -0.3, 0.7, 1, 2])


def uploaded(algebra, matrix):
    return algebra.upload(Rows.of(matrix.copy()))


def assert_holds(algebra, rows, matrix):
    for found, expected in zip(algebra.download(rows), Rows.of(sp.csr_array(matrix)), strict=True):
        assert_array_equal(found, expected, strict=True)


def permutation(size):
    return np.random.default_rng(1).permutation(size).astype(np.int32)


def check_transpose(algebra):
    rows, new_index = uploaded(algebra, SIGNED), permutation(150)
    assert_holds(algebra, algebra.transpose(rows, 150), SIGNED.T.toarray())
    renumbered = algebra.transpose(rows, 150, algebra.to_device(new_index))
    assert_holds(algebra, renumbered, SIGNED.T.toarray()[np.argsort(new_index)])
    counts = algebra.to_host(algebra.count(rows.indices, 150))
    assert_array_equal(counts, (SIGNED != 0).sum(axis=0))


def check_take_and_join(algebra):
    rows, order = uploaded(algebra, SIGNED), permutation(70)
    numbers = [algebra.to_device(part) for part in (order[:40], order[:0], order[40:60])]
    parts = [(which, algebra.take(rows, which)) for which in numbers]
    assert_holds(algebra, parts[0][1], SIGNED[order[:40]])
    expected = SIGNED.toarray()
    expected[order[60:]] = 0
    assert_holds(algebra, algebra.join(parts, 70), expected)
    assert not parts


def check_renumber(algebra):
    rows, new_index = uploaded(algebra, SIGNED), permutation(150)
    algebra.renumber(rows, algebra.to_device(new_index))
    assert_array_equal(algebra.to_host(rows.indices), new_index[SIGNED.indices])


def check_keep_largest(algebra):
    for matrix, k in ((SIGNED, 1), (SIGNED, 70), (POSITIVE, 3), (POSITIVE, 150)):
        expected = matrix.toarray()
        np.put_along_axis(expected, np.argsort(-abs(expected), kind="stable")[:, k:], 0, axis=1)
        assert_holds(algebra, algebra.keep_largest(uploaded(algebra, matrix), k), expected)


def check_scaled(algebra):
    by_row, by_column = (np.linspace(0.3, 7, size, dtype=np.float32) for size in SIGNED.shape)
    for matrix in (SIGNED, abs(SIGNED.sign())):
        rows = algebra.upload_interactions(matrix)
        scaled = algebra.scaled(rows, algebra.to_device(by_row), algebra.to_device(by_column))
        assert_holds(algebra, scaled, matrix.toarray() * by_row[:, np.newaxis] * by_column)


def check_summaries(algebra):
    rows, exact = uploaded(algebra, POSITIVE), POSITIVE.toarray().astype(np.float64)
    assert_allclose(algebra.to_host(algebra.squared_norms(rows)), (exact**2).sum(1), rtol=1e-14)
    assert_array_equal(algebra.to_host(algebra.largest_values(rows)), exact.max(axis=1))
    counts = permutation(150)
    sums = algebra.sums_at_indices(rows, algebra.to_device(counts))
    assert_array_equal(algebra.to_host(sums), (exact > 0) @ counts)
    squares = algebra.weighted_squares(rows, algebra.to_device(np.sqrt(counts)))
    assert_allclose(algebra.to_host(squares), exact**2 @ np.sqrt(counts), rtol=1e-14)


def check_head(algebra):
    for values, n_head in (([1], 70), ([0.5, 3], 5), ([-1, 1], 70), ([1], 0)):
        x = uneven(values, 12, 110)
        problem, gram = Problem.of(x).moved_to(algebra), (x.T @ x).toarray()[:, :n_head]
        if problem.on_host:
            among_head, with_tail = head_rows(*problem[:2], problem.reach, n_head, 2)
        else:
            among_head, with_tail = algebra.head_rows(problem, n_head)
        assert_array_equal(algebra.to_host(among_head), gram[:n_head], strict=True)
        gram[:n_head] = 0
        with_tail = algebra.download(with_tail).to_csr(110)
        assert with_tail.has_sorted_indices
        assert_array_equal(with_tail.toarray()[:, :n_head], gram)
        has = x.toarray() != 0
        bound = has[:, :n_head].sum(axis=1) @ has[:, n_head:].sum(axis=1)
        assert with_tail.nnz <= bound == problem.head_entry_bound(n_head, algebra)


CHECKS = {name: check for name, check in globals().items() if name.startswith("check_")}
