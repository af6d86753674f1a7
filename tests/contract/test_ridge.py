"""Ridge2FoldCV gives the answers of a direct solve per alpha and fold, on every backend."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import oxicuda_py as ox
from tests.ridge import direct
from tests.ridge.direct import TWO_FOLDS, fit_and_check, problem

METHODS = ["tikhonov", "cutoff"]
ALPHAS = np.geomspace(1e-3, 3, 5)

x = np.arange(1.0, 7.0)
y = np.array([1.0, 3, 2, 5, 4, 6])
SLOPE = 89 / 91  # x·y / x·x


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("n_targets", [None, 7])
@pytest.mark.parametrize("shape", [(61, 8), (30, 20), (14, 40)], ids=["tall", "wide folds", "wide"])
def test_well_conditioned_problems(backend, shape, n_targets, fit_intercept, method):
    data = problem(*shape, n_targets, offset=0.5)
    model = fit_and_check(*data, ALPHAS, method, fit_intercept, backend=backend)
    assert model.backend_ == backend
    assert (model.n_samples_in_, model.n_features_in_) == shape
    assert type(model.coef_) is np.ndarray


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("n_targets", [None, 7])
def test_a_condition_number_that_a_gram_matrix_cannot_hold(
    backend, n_targets, fit_intercept, method
):
    data = problem(90, 12, n_targets, condition=1e7, noise=1e-7)
    alphas = np.geomspace(1e-16, 1e-1, 6)
    fit_and_check(*data, alphas, method, fit_intercept, backend=backend, tolerance=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.coo_matrix])
@pytest.mark.parametrize(
    "units", [1e-9, 1, 1e9, np.geomspace(1e-5, 1e4, 5)], ids=["tiny", "one", "huge", "mixed"]
)
def test_the_defaults_fit_any_units_and_offset(backend, units, form, method):
    X, Y = problem(80, 5, condition=2, noise=0.01)
    X, Y = form((X + 3) * units), Y + 100
    model = ox.Ridge2FoldCV(regularization_method=method, backend=backend).fit(X, Y)
    assert model.score(X, Y) > 0.999


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(61, 8), (30, 20), (14, 40)], ids=["tall", "wide folds", "wide"])
def test_the_defaults_are_an_intercept_fixed_folds_and_alphas_past_both_ends(
    backend, shape, method
):
    X, Y = problem(*shape, offset=5)
    model = ox.Ridge2FoldCV(regularization_method=method, backend=backend).fit(X, Y)
    expected = fit_and_check(X, Y, model.alphas_, method, fit_intercept=True, tolerance=1e-7)
    assert_allclose(model.cv_values_, expected.cv_values_, rtol=1e-8)
    direct.assert_close(model.predict(X), expected.predict(X))
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[: len(X) - 1]
    levels = model.alphas_ if method == "cutoff" else model.alphas_**0.5
    assert values[-1] / 200 < levels[0] < values[-1] / 50 and levels[-1] > 5 * values[0]


def test_a_cutoff_above_a_long_tail(backend):
    with threadpool_limits(1):  # other tests share the cores
        fit_and_check(*direct.low_rank_problem(tail=1e-9), [1e-4, 1], "cutoff", backend=backend)


@pytest.mark.parametrize("method", METHODS)
def test_relative_alphas_scale_with_the_top_singular_value_of_the_folds(backend, method):
    X, Y = problem(40, 6, 2)
    alphas = np.array([0, 0.05, 0.3, 0.9])
    top = max(np.linalg.norm(X[train], 2) for train, _ in TWO_FOLDS.split(X))
    absolute = fit_and_check(X, Y, top * alphas, method)
    model = ox.Ridge2FoldCV(
        alphas, "relative", method, TWO_FOLDS, fit_intercept=False, backend=backend
    )
    model.fit(X, Y)
    assert_allclose(model.cv_values_, absolute.cv_values_, rtol=1e-10)
    assert_allclose(model.coef_, absolute.coef_, rtol=1e-10)
    assert top * model.alpha_ == absolute.alpha_


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_custom_score_with_an_intercept_and_three_folds(backend, n_jobs):
    X, Y = problem(45, 6, 3, offset=4)
    settings = {"cv": 3, "scoring": "r2", "fit_intercept": True, "n_jobs": n_jobs}
    model = ox.Ridge2FoldCV(ALPHAS, backend=backend, **settings).fit(X, Y)
    splits = list(KFold(3).split(X))
    expected = direct.cv_scores(X, Y, ALPHAS, splits, fit_intercept=True, metric=r2_score)
    assert_allclose(model.cv_values_, expected, rtol=1e-10)


def fit_columns(backend, columns, alpha, **settings):
    model = ox.Ridge2FoldCV(
        [alpha], shuffle=False, fit_intercept=False, backend=backend, **settings
    )
    return model.fit(np.column_stack(columns), y)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("columns", "alpha", "expected"),
    [
        ([x, x], 0, [SLOPE / 2] * 2),
        ([x, 0 * x], 0, [SLOPE, 0]),
        ([1000 * x, 1000 * x], 1e-12, [SLOPE / 2000] * 2),
        ([0 * x, 0 * x], 0, [0, 0]),
    ],
    ids=["copies", "a zero column", "large copies", "all zero"],
)
def test_dependent_columns_get_the_least_weights(backend, columns, alpha, expected, method):
    model = fit_columns(backend, columns, alpha, regularization_method=method)
    assert_allclose(model.coef_, expected, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize(
    ("columns", "alpha", "settings", "expected"),
    [
        ([100 * x, 300 * x], 0, {}, "-0.704"),
        ([x], 10, {"scoring": "r2"}, "-3.81"),
        ([x], 1, {"cv": 3}, "-0.892"),
    ],
    ids=["rank follows scale", "truth comes before prediction", "every split counts"],
)
def test_scores_that_scikit_matter_gets_wrong(backend, columns, alpha, settings, expected):
    assert f"{fit_columns(backend, columns, alpha, **settings).best_score_:.3g}" == expected


def test_the_inputs_are_left_untouched(backend):
    X, Y = problem(60, 5, 6, condition=1e8, offset=1)
    originals = X.copy(), Y.copy()
    ox.Ridge2FoldCV([0.0], fit_intercept=True, backend=backend).fit(X, Y)
    assert all(map(np.array_equal, (X, Y), originals))
