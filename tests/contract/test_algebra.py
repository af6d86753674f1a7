"""Each backend's dense algebra, and the inverse that is written over it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oxicuda_py.backends import inverse
from oxicuda_py.backends.algebra import add_to_diagonal
from oxicuda_py.backends.selection import select_backend


@pytest.fixture
def algebra(backend):
    algebra = select_backend(backend, n_threads=2).algebra
    with algebra.active():
        yield algebra


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def call(algebra, name, *arrays):
    """On the device and back. The operands must come through unchanged."""
    operands = [algebra.to_device(array.copy()) for array in arrays]
    results = getattr(algebra, name)(*operands)
    assert all(map(np.array_equal, map(algebra.to_host, operands), arrays))
    return [algebra.to_host(each) for each in results]


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[1:, :-1]])
def test_adding_to_the_diagonal_in_any_layout(algebra, view):
    expected, matrix = view(normal(4, 4)), view(algebra.to_device(normal(4, 4)))
    values = normal(len(matrix))
    add_to_diagonal(algebra, matrix, algebra.to_device(values))
    assert np.array_equal(algebra.to_host(matrix), expected + np.diag(values))


def test_cholesky_reads_the_lower_triangle(algebra):
    a = normal(9, 4).T @ normal(9, 4)
    lower = algebra.to_host(algebra.cholesky(algebra.to_device(np.tril(a))))
    assert_allclose(lower, np.linalg.cholesky(a))


@pytest.mark.parametrize("corner", [-1.0, 0.0, np.nan, np.inf])
def test_a_failed_cholesky_is_not_silent(algebra, corner):
    assert algebra.cholesky(algebra.to_device(np.diag([2.0, 1.0, corner]))) is None


@pytest.mark.parametrize("shape", [(40, 3), (3, 40), (4, 4), (1, 5), (5, 1)])
def test_svd_of_any_shape(algebra, shape):
    u, s, vt = call(algebra, "svd", normal(*shape))
    assert_allclose(s, np.linalg.svd(normal(*shape), compute_uv=False))
    assert_allclose((u * s) @ vt, normal(*shape), atol=1e-13)


@pytest.mark.parametrize("name", ["triangularise", "merge_triangles"])
@pytest.mark.parametrize("n_between", [0, 2])
def test_a_triangle_keeps_the_least_squares_problem(algebra, name, n_between):
    x = np.concatenate([np.triu(normal(5, 5)), normal(n_between, 5), np.triu(normal(6, 5)[1:])])
    y = normal(len(x), 3)
    r, c, leftover = call(algebra, name, x, y)
    weights, residuals, *_ = np.linalg.lstsq(x, y)
    assert np.array_equal(r, np.triu(r))
    assert_allclose(np.linalg.solve(r, c), weights)
    assert_allclose(leftover, residuals.sum())


@pytest.mark.parametrize(("block", "tile"), [(4, 8), (5, 3), (7, 100), (100, 6), (1, 11)])
def test_the_inverse_for_any_blocks_and_tiles(algebra, monkeypatch, block, tile):
    monkeypatch.setattr(inverse, "block_size", lambda n: block)
    monkeypatch.setattr(algebra, "tile", tile)
    a = normal(60, 23).T @ normal(60, 23)
    matrix, reports = algebra.to_device(a.astype(np.float32)), []
    assert inverse.negated_inverse(algebra, matrix, reports.append)
    result = algebra.to_host(matrix)
    assert_allclose(-result @ a, np.eye(23), atol=1e-5)
    assert np.array_equal(result, result.T)
    assert reports == [min(stop, 23) / 23 for stop in range(block, 23 + block, block)]


def test_the_inverse_notices_a_bad_pivot_in_a_late_block(algebra, monkeypatch):
    monkeypatch.setattr(inverse, "block_size", lambda n: 2)
    a = np.eye(6, dtype=np.float32)
    a[0, 5] = a[5, 0] = 2  # every diagonal block is fine until the first has been swept
    assert not inverse.negated_inverse(algebra, algebra.to_device(a), lambda done: None)
