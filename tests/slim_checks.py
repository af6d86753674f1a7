"""What SLIM's tests ask of a fitted model. No check rests on a solver."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from bench.objective import objective, relative_steps
from oxicuda_py.training.solvers.residual import ResidualSolver

each_solver = pytest.mark.parametrize("solver", ["gram", "residual"])


def objective_of(model, X):
    return objective(X, model.weights_, model.lambda_l1, model.lambda_l2)


def assert_optimal(model, X, columns=None):
    W = model.weights_
    assert (type(W), W.dtype, W.shape) == (sp.csr_array, np.float32, (X.shape[1],) * 2)
    assert (W.data > 0).all()
    assert not W.diagonal().any()
    assert model.converged_.all()
    assert relative_steps(X, W, model.lambda_l1, model.lambda_l2, columns).max() < model.tol


def assert_same_bits(model, expected):
    for part in ("indptr", "indices", "data"):
        assert_array_equal(getattr(model.weights_, part), getattr(expected.weights_, part))
    for report in ("converged_", "n_updates_", "max_step_"):
        assert_array_equal(getattr(model, report), getattr(expected, report), strict=True)


def force_best_sellers(monkeypatch, count):
    """Make the residual solver keep this many Gram rows, whatever the estimates say."""
    estimate = ResidualSolver.sized_for

    def forced(bands, on_host):
        head_entries = bands.algebra.head_entry_bound(bands.problem, count)
        return replace(estimate(bands, on_host), n_head=count, head_entries=head_entries)

    monkeypatch.setattr(ResidualSolver, "sized_for", forced)


def scrambled(X, seed=0):
    """With the items out of their order of popularity, which the solvers work in."""
    return sp.csr_array(X[:, np.random.default_rng(seed).permutation(X.shape[1])].sorted_indices())
