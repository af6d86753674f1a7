"""Each backend's operations on sparse rows, and the arrangement that is written over them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oxicuda_py.backends.selection import select_backend
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.training.arrangement import Arrangement
from tests.cuda.cases import KINDS, interactions
from tests.row_checks import CHECKS
from tests.slim_checks import scrambled


@pytest.mark.parametrize("check", CHECKS)
def test_each_operation_agrees_with_scipy(backend, check):
    algebra = select_backend(backend, n_threads=2).row_algebra
    with algebra.active():
        CHECKS[check](algebra)


@pytest.mark.parametrize("kind", KINDS)
def test_x_is_arranged_by_popularity_and_weighted(backend, kind):
    X, opened = scrambled(interactions(kind)), select_backend(backend, n_threads=2)
    plain = Arrangement.on(opened, X, SlimParameters())
    arrangement = plain.normalized(0.5, 0.7)
    problem, algebra, has = arrangement.problem, arrangement.algebra, X.toarray() != 0
    assert problem.on_host == opened.on_host
    assert_array_equal(plain.popularity(), (X > 0).sum(axis=0))
    assert_array_equal(arrangement.original, np.argsort(-has.sum(axis=0), kind="stable"))

    has, entries = has[:, arrangement.original], np.maximum(has.sum(axis=1), 1)
    weights = entries**-0.5 * X.nnz / (entries**-0.5 @ has.sum(axis=1))
    expected = X.toarray()[:, arrangement.original] * np.sqrt(weights)[:, np.newaxis]
    logs = np.log(np.maximum(has.sum(axis=0), 1))
    with algebra.active():
        assert_allclose(algebra.download(problem.by_user).to_csr(45).toarray(), expected, 2e-7)
        assert_allclose(algebra.download(problem.by_item).to_csr(70).toarray(), expected.T, 2e-7)
        assert_allclose(algebra.to_host(problem.norms), (expected**2).sum(axis=0), 4e-7)
        ridge = np.exp(0.7 * (logs - logs @ has.sum(axis=0) / X.nnz))
        assert_allclose(algebra.to_host(problem.ridge_scales), ridge, 1e-14)
        assert_array_equal(algebra.to_host(problem.local_bounds), problem.candidate_bounds)
    assert_array_equal(problem.reach, has.sum(axis=1) @ has)
