"""Ridge2FoldCV as a scikit-learn estimator: its settings, its input and its errors."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import oxicuda_py as ox
from tests.ridge import direct
from tests.ridge.direct import TWO_FOLDS, fit_and_check, problem

ALPHAS = [0.01, 0.3, 5.0]
X, Y = problem(24, 4, 2, offset=2)
ROWS = np.arange(24)


def fit(x=X, y=Y, **settings):
    return ox.Ridge2FoldCV(**{"random_state": 0, "backend": "numpy", **settings}).fit(x, y)


CUTOFF = ox.Ridge2FoldCV([1e-3, 0.1], "relative", "cutoff", fit_intercept=False, backend="numpy")


# In scikit-learn 1.6, `parametrize_with_checks` gives a generator, which one collection uses up.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [pair for model in (ox.Ridge2FoldCV(), CUTOFF) for pair in estimator_checks_generator(model)],
    ids=lambda each: each.func.__name__ if hasattr(each, "func") else "ridge",
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_arguments_come_in_the_order_of_scikit_matter():
    spelled_out = ox.Ridge2FoldCV(None, "absolute", "tikhonov", None, None, 0, True, None)
    assert spelled_out.get_params() == ox.Ridge2FoldCV().get_params()


def test_by_default_noise_and_constant_columns_give_the_mean():
    rng = np.random.default_rng(0)
    x, y = 1e6 * rng.normal(size=(200, 60)), 7 + rng.normal(size=200)
    assert fit(x, y).predict(x).std() < 0.1 * y.std()
    assert_allclose(fit(np.ones((200, 2)), y).predict(np.ones((1, 2))), y.mean())


def test_a_sparse_matrix_that_would_not_fit_when_dense_is_refused():
    with pytest.raises(ox.InsufficientMemory, match=r"needs 8\.0 TB"):
        fit(sp.eye_array(10**6), np.ones(10**6))


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), ox.Ridge2FoldCV(ALPHAS, random_state=0))
    search = GridSearchCV(pipeline, {"ridge2foldcv__fit_intercept": [False, True]}, cv=3).fit(X, Y)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best[-1].fit_intercept
    expected = make_pipeline(StandardScaler(), Ridge(best[-1].alpha_)).fit(X, Y).predict(X)
    assert_allclose(best.predict(X), expected, rtol=1e-10)
    assert best.score(X, Y) == pytest.approx(r2_score(Y, expected))


@pytest.mark.parametrize(("y", "shape"), [(Y[:, 0], (4,)), (Y[:, :1], (1, 4)), (Y, (2, 4))])
def test_results_follow_the_shape_of_y(y, shape):
    model = fit(y=y)
    assert model.coef_.shape == shape
    assert np.shape(model.intercept_) == shape[:-1]
    assert model.predict(X).shape == y.shape


@pytest.mark.parametrize(
    ("settings", "folds"),
    [({"random_state": 7}, KFold(2, shuffle=True, random_state=7)), ({"shuffle": False}, KFold(2))],
)
def test_the_default_folds(settings, folds):
    assert np.array_equal(fit(**settings).cv_values_, fit(cv=folds).cv_values_)


@pytest.mark.parametrize(
    "cv",
    [
        [(ROWS[:3], ROWS[3:])],
        [(ROWS[:9], ROWS[15:])],
        [(ROWS[:16], ROWS[8:16])],
        [(ROWS // 2, ROWS[12:])],
        [(ROWS % 3 == 0, ROWS % 3 != 0)],
        [(ROWS[:8], ROWS[8:]), (ROWS[12:], ROWS[:12])],
        KFold(5),
        LeaveOneOut(),
        TimeSeriesSplit(2),
    ],
    ids=["uneven", "partial", "overlap", "repeats", "masks", "two", "five", "one out", "in time"],
)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_custom_folds(cv, fit_intercept):
    fit_and_check(X, Y, ALPHAS, fit_intercept=fit_intercept, cv=cv)


def test_folds_by_group():
    groups = ROWS % 3
    model = ox.Ridge2FoldCV(ALPHAS, cv=GroupKFold(3)).fit(X, Y, groups=groups)
    splits = list(GroupKFold(3).split(X, groups=groups))
    assert_allclose(model.cv_values_, direct.cv_scores(X, Y, ALPHAS, splits, fit_intercept=True))


def test_a_scorer_sees_a_fitted_model_and_the_held_out_rows():
    def worst_miss(model, x, y):
        assert_allclose(model.predict(x), x @ model.coef_ + model.intercept_)
        return -np.abs(model.predict(x) - y).max()

    y, splits = Y[:, 0], list(TWO_FOLDS.split(X))
    expected = direct.cv_scores(
        X, y, ALPHAS, splits, fit_intercept=True, metric=lambda a, b: -np.abs(a - b).max()
    )
    assert_allclose(fit(y=y, alphas=ALPHAS, cv=TWO_FOLDS, scoring=worst_miss).cv_values_, expected)


def test_an_undefined_score_never_wins():
    def undefined_if_shrunk(model, x, y):
        return np.nan if np.abs(model.coef_).max() < 1e-3 else -1.0

    assert fit(alphas=[1e9, 1.0], scoring=undefined_if_shrunk).alpha_ == 1


@pytest.mark.parametrize("alphas", [[1e-9, 1e-6, 1e-3], [1e-3, 1e-9, 1e-6]])
def test_the_first_alpha_wins_a_tie(alphas):
    model = fit(alphas=alphas, regularization_method="cutoff")
    assert len(set(model.cv_values_)) == 1
    assert model.alpha_ == alphas[0]


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.float32, np.int16, np.asfortranarray, pd.DataFrame, sp.csc_array],
)
def test_other_forms_of_the_same_numbers_give_the_same_bits(convert):
    x, y = np.round(10 * X), np.round(10 * Y)
    assert np.array_equal(fit(convert(x), convert(y)).coef_, fit(x, y).coef_)


@pytest.mark.parametrize("alphas", [2, [2], np.array([2], np.uint8), range(2, 3), pd.Series([2.0])])
def test_forms_of_alphas(alphas):
    assert fit(alphas=alphas).alpha_ == 2


def test_column_names_are_remembered():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = fit(frame)
    assert model.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ox.InvalidData, match="feature names should match"):
        model.predict(frame[list("badc")])


def test_two_samples_are_enough():
    fit_and_check(X[:2], Y[:2], ALPHAS)


def with_entry(array, value):
    changed = array.copy()
    changed[5, 1] = value
    return changed


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": with_entry(X, np.nan)}, ox.InvalidData, "X contains NaN"),
        ({"x": with_entry(X, np.inf)}, ox.InvalidData, "X contains infinity"),
        ({"y": with_entry(Y, np.nan)}, ox.InvalidData, "y contains NaN"),
        ({"y": with_entry(Y, -np.inf)}, ox.InvalidData, "y contains infinity"),
        ({"y": Y[:-1]}, ox.DimensionMismatch, r"X has 24 rows but y has the shape \(23, 2\)"),
        ({"y": 3.0}, ox.DimensionMismatch, r"y has the shape \(\)"),
        ({"y": None}, ox.InvalidData, "requires y"),
        ({"y": 1e200 * Y}, ox.InvalidData, "squares overflow"),
        ({"x": X[:, 0]}, ox.InvalidData, "Expected 2D array"),
        ({"x": sp.dok_array(with_entry(X, np.nan))}, ox.InvalidData, "X contains NaN"),
        ({"x": X[:1], "y": Y[:1]}, ox.InvalidData, "Two folds need at least 2 samples"),
        ({"x": X[:2], "y": Y[:2], "cv": 3}, ox.InvalidConfig, "n_samples=2"),
        ({"alphas": [1, -0.5]}, ox.InvalidLambda, "at least 0, not -0.5"),
        ({"alphas": [np.nan]}, ox.InvalidLambda, "not nan"),
        ({"alphas": [np.inf]}, ox.InvalidLambda, "finite"),
        ({"alphas": []}, ox.InvalidLambda, "non-empty"),
        ({"alphas": [[1, 2]]}, ox.InvalidLambda, "flat"),
        ({"alphas": [[1], 2]}, ox.InvalidLambda, "flat"),
        ({"alphas": "0.1"}, ox.InvalidLambda, "numbers"),
        ({"alphas": [0.5, 1], "alpha_type": "relative"}, ox.InvalidLambda, r"\[0, 1\), not 1"),
        ({"alphas": [-0.1], "alpha_type": "relative"}, ox.InvalidLambda, r"\[0, 1\), not -0.1"),
        ({"alpha_type": "scaled"}, ox.InvalidConfig, "'absolute', 'relative'"),
        ({"regularization_method": "lasso"}, ox.InvalidConfig, "'tikhonov', 'cutoff'"),
        ({"fit_intercept": "no"}, ox.InvalidConfig, "True or False"),
        ({"backend": "gpu"}, ox.InvalidConfig, "backend must be"),
        ({"scoring": "mse"}, ox.InvalidConfig, "scoring"),
        ({"scoring": ["r2"]}, ox.InvalidConfig, "one scorer"),
        ({"scoring": lambda *_: np.nan}, ox.InvalidData, "No alpha has a finite score"),
        ({"cv": 1}, ox.InvalidConfig, "n_splits=2 or more"),
        ({"cv": []}, ox.InvalidConfig, "no split"),
        ({"cv": [(ROWS, [])]}, ox.InvalidConfig, "non-empty"),
        ({"cv": [(ROWS, [24])]}, ox.InvalidConfig, "row numbers below 24"),
        ({"cv": (ROWS[:12], ROWS[12:])}, ox.InvalidConfig, "folds cannot be made"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, error, message):
    with pytest.raises(error, match=message):
        fit(**arguments)


def test_a_refused_fit_changes_nothing():
    model = fit()
    before = model.predict(X)
    for attempt in (model, clone(model)):
        with pytest.raises(ox.InvalidData):
            attempt.fit(X[:, :2], 1e200 * Y)
    assert np.array_equal(model.predict(X), before)
    with pytest.raises(NotFittedError):
        attempt.predict(X)


def test_predict_checks_its_input():
    with pytest.raises(ox.InvalidData, match="expecting 4 features"):
        fit().predict(X[:, :3])
    with pytest.raises(ox.InvalidData, match="NaN"):
        fit().predict(with_entry(X, np.nan))


@pytest.mark.parametrize("size", [1e3, 1e8, 1e11, 1e13, 1e14, 1e16, 1e18])
@pytest.mark.parametrize("alphas", [{}, {"alphas": [1e-6, 1e-3], "alpha_type": "relative"}])
def test_small_features_beside_a_huge_one_are_fitted_or_the_column_is_named(size, alphas):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 20))).add_prefix("price")
    y = X.to_numpy() @ rng.normal(size=20)
    X["when"] = size * (100 + rng.normal(size=200))
    with warnings.catch_warnings(record=True, action="always") as caught:
        r2 = ox.Ridge2FoldCV(fit_intercept=True, random_state=0, **alphas).fit(X, y).score(X, y)
    assert r2 > 0.99 or "Column 'when' of X" in str(caught[0].message)
    assert not caught or size > 1e11 or alphas
