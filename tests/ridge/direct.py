"""Ridge and EASE the slow way, and small problems on which to hold the fast ways to that."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import oxicuda_py as ox

TWO_FOLDS = KFold(2, shuffle=True, random_state=0)


def solve(x, y, alpha, method="tikhonov", fit_intercept=False):
    """The weights and the intercept, by LAPACK's least squares."""
    x_mean, y_mean = fit_intercept * x.mean(axis=0), fit_intercept * y.mean(axis=0)
    x, y = x - x_mean, y - y_mean
    if method == "cutoff":
        rcond = max(alpha / np.linalg.norm(x, 2), 1e-13)
        weights = np.linalg.lstsq(x, y, rcond)[0] * (rcond < 1)  # LAPACK would ignore 1 or more
    else:
        n_features = x.shape[1]
        x = np.concatenate([x, np.sqrt(alpha) * np.eye(n_features)])
        y = np.concatenate([y, np.zeros((n_features, *y.shape[1:]))])
        weights = np.linalg.lstsq(x, y, rcond=1e-13)[0]
    return weights, y_mean - x_mean @ weights


def negative_mse(truth, prediction):
    return -np.mean((truth - prediction) ** 2)


def cv_scores(x, y, alphas, splits, method="tikhonov", fit_intercept=False, metric=negative_mse):
    def score(alpha, train, test):
        weights, intercept = solve(x[train], y[train], alpha, method, fit_intercept)
        return metric(y[test], x[test] @ weights + intercept)

    return np.array([np.mean([score(alpha, *split) for split in splits]) for alpha in alphas])


def assert_close(actual, expected, tolerance=1e-8):
    """Relative to the largest entry."""
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def fit_and_check(x, y, alphas, method="tikhonov", fit_intercept=False, cv=TWO_FOLDS, **settings):
    """A fitted model, whose every result agrees with the direct solves."""
    tolerance = settings.pop("tolerance", 1e-8)
    settings.setdefault("backend", "numpy")
    model = ox.Ridge2FoldCV(
        alphas, regularization_method=method, cv=cv, fit_intercept=fit_intercept, **settings
    ).fit(x, y)
    splits = cv if isinstance(cv, list) else list(cv.split(x))
    if len(splits) == 1:
        splits = [splits[0], splits[0][::-1]]
    scores = cv_scores(x, y, alphas, splits, method, fit_intercept)
    assert_allclose(model.cv_values_, scores, rtol=tolerance)
    assert model.alpha_ == alphas[np.argmax(model.cv_values_)]
    assert model.best_score_ == model.cv_values_.max()
    weights, intercept = solve(x, y, model.alpha_, method, fit_intercept)
    assert_close(model.coef_, weights.T, tolerance)
    assert_close(model.intercept_, intercept, tolerance)
    return model


def problem(n_rows, n_features, n_targets=None, *, condition=10.0, noise=0.3, offset=0.0, seed=0):
    """X with graded, rotated columns. With no `n_targets`, y is a vector."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    scales = np.geomspace(1, 1 / condition, n_features)
    x = (rng.standard_normal((n_rows, n_features)) * scales) @ rotation
    y = x @ rng.standard_normal((n_features, n_targets) if n_targets else n_features)
    return x + offset, y + noise * rng.standard_normal(y.shape) - offset


def low_rank_problem(tail, n_targets=6, side=250):
    """Twelve strong directions above a flat tail, and large enough to be sketched."""
    rng = np.random.default_rng(0)
    strong = rng.standard_normal((2 * side, 12)) * np.geomspace(1, 1e-3, 12)
    x = strong @ rng.standard_normal((12, side)) + tail * rng.standard_normal((2 * side, side))
    y = x @ rng.standard_normal((side, n_targets))
    return x, y + 0.01 * rng.standard_normal(y.shape)


def ease_weights(x, lambda_l2):
    inverse = np.linalg.inv(x.T @ x + lambda_l2 * np.eye(x.shape[1]))
    return np.eye(x.shape[1]) - inverse / inverse.diagonal()


def ratings(n_users, n_items, density=0.3):
    rng = np.random.default_rng(0)
    shape = (n_users, n_items)
    return np.where(rng.random(shape) < density, rng.integers(1, 6, shape), 0.0)
