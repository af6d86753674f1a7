"""Each fast route runs where it is safe, and stands aside where it would be wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import oxicuda_py as ox
from bench import ridge_workloads
from oxicuda_py.ridge import search, spectrum
from tests.ridge import direct
from tests.ridge.direct import assert_close, fit_and_check, problem


@pytest.fixture
def routes(monkeypatch):
    """The routes that gave a result: in the folds, and then in the refit."""
    taken = {search: [], spectrum: []}

    def watch(module, name):
        route = getattr(module, name)

        def watched(*args):
            result = route(*args)
            if result is not None:
                taken[module].append(name.removesuffix("_spectrum"))
            return result

        monkeypatch.setattr(module, name, watched)

    for name in ("gram_spectrum", "sketched_spectrum", "full_spectrum"):
        watch(search, name)
        watch(spectrum, name)
    watch(spectrum, "normal_equations")
    watch(spectrum, "back_substitution")
    return lambda: (taken[search][-1], *taken[spectrum])


def test_a_well_conditioned_problem_takes_the_gram_route(routes):
    workload = ridge_workloads.large(size=24)
    fit_and_check(workload.x, workload.y, workload.alphas)
    assert routes() == ("gram", "normal_equations")


def test_an_ill_conditioned_problem_does_not(routes):
    workload = ridge_workloads.ill_conditioned(size=24)
    # The direct solves are themselves rounded by ε times a condition number of 1e10.
    fit_and_check(workload.x, workload.y, workload.alphas, tolerance=1e-6)
    assert routes() == ("full", "back_substitution")


def test_without_its_guards_the_gram_route_would_be_wrong_there(monkeypatch):
    monkeypatch.setattr(spectrum, "MAX_CONDITION", np.inf)
    monkeypatch.setattr(spectrum, "shifted_cholesky", lambda *args: "passed")
    monkeypatch.setattr(search, "survives_rounding", lambda *args: True)
    monkeypatch.setattr(spectrum, "normal_equations", lambda *args: None)
    workload = ridge_workloads.ill_conditioned(size=24)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        fit_and_check(workload.x, workload.y, workload.alphas, tolerance=0.1)


def test_a_strong_penalty_makes_dependent_columns_safe(routes):
    x, y = problem(60, 5)
    fit_and_check(np.hstack([x, x]), y, [0.1, 1])
    assert routes() == ("gram", "normal_equations")


@pytest.mark.parametrize("n_targets", [None, 8])
def test_a_nearly_exact_fit_is_scored_from_its_residuals(routes, n_targets):
    fit_and_check(*problem(80, 6, n_targets, noise=1e-6), np.geomspace(1e-9, 10, 11))
    assert routes() == ("full", "normal_equations")


def test_a_cutoff_that_cuts_refits_from_eigenvectors(routes):
    fit_and_check(*problem(80, 6), [2.0], "cutoff")
    assert routes() == ("gram", "gram")


def test_a_cutoff_beside_a_singular_value_is_left_to_the_svd(routes):
    x, y = problem(80, 6, condition=300)
    fit_and_check(x, y, [np.linalg.norm(x, -2) * (1 - 1e-11)], "cutoff")
    assert routes()[1] == "full"


@pytest.mark.parametrize(("tail", "route"), [(1e-9, "sketched"), (3e-6, "full"), (1e-3, "full")])
def test_a_sketch_is_used_only_if_nothing_above_the_cutoff_can_hide(routes, tail, route):
    fit_and_check(*direct.low_rank_problem(tail), [1e-4], "cutoff", tolerance=1e-7)
    assert routes()[0] == route


@pytest.mark.parametrize("seed", range(150))
def test_random_problems_on_both_sides_of_the_guards(seed):
    rng = np.random.default_rng(seed)
    sizes = (rng.choice([7, 25, 90]), rng.choice([1, 4, 18]), rng.choice([1, 3, 9]))
    x, y = problem(*sizes, condition=10 ** rng.uniform(0, 4), noise=10 ** rng.uniform(-4, 0))
    method, scale = str(rng.choice(["tikhonov", "cutoff"])), 10 ** rng.uniform(-6, 6)
    alphas = 10 ** rng.uniform(-7, 0, 4) * (scale if method == "cutoff" else scale**2)
    folds = KFold(rng.choice([2, 3]), shuffle=True, random_state=seed)
    fit_and_check(scale * x, y, alphas, method, bool(rng.integers(2)), folds)


@pytest.mark.parametrize(
    ("name", "method", "alpha", "error"),
    # The test errors of scikit-matter 0.4.1, rounded up.
    [
        ("A", "cutoff", 1e-12, 3.3e-25),
        ("A", "tikhonov", 1e-1, 0.2292),
        ("B", "cutoff", 1e-8, 8.4e-23),
        ("B", "tikhonov", 1e-8, 2.6e-14),
    ],
)
def test_workloads_a_and_b_are_fitted_as_well_as_by_scikit_matter(name, method, alpha, error):
    workload = ridge_workloads.WORKLOADS[name]()
    model = workload.model(method, backend="numpy").fit(workload.x, workload.y)
    assert model.alpha_ == pytest.approx(alpha, abs=0)
    assert workload.test_error(model) <= error


def least_squares(x, y, fit_intercept=False):
    return ox.Ridge2FoldCV([0], fit_intercept=fit_intercept, backend="numpy").fit(x, y)


@pytest.mark.parametrize("scale", [1e-200, 1e-60, 1e60, 1e200])
def test_features_whose_squares_leave_float64(scale):
    x, y = problem(30, 3)
    model, plain = least_squares(scale * x, y), least_squares(x, y)
    assert_close(scale * model.coef_, plain.coef_)
    assert_allclose(model.cv_values_, plain.cv_values_, rtol=1e-10)
    relative = ox.Ridge2FoldCV([1e-3], "relative", "cutoff", fit_intercept=False, backend="numpy")
    assert_close(scale * relative.fit(scale * x, y).coef_, plain.coef_)
    assert ox.Ridge2FoldCV(backend="numpy").fit(scale * x, y).score(
        scale * x, y
    ) > 0.8 * plain.score(x, y)


def test_a_small_feature_beside_a_timestamp_is_kept():
    rng = np.random.default_rng(0)
    x = np.column_stack([1.7e12 + 1e9 * rng.random(20_000), rng.standard_normal(20_000)])
    assert_allclose(least_squares(x, x @ [1e-12, 2]).coef_, [1e-12, 2], rtol=1e-6)


@pytest.mark.parametrize("long_side", ["rows", "columns"])
def test_the_rounding_of_long_sums_is_not_taken_for_a_feature(long_side):
    rng = np.random.default_rng(0)
    one_hot = 0.1 * np.eye(5)[rng.integers(5, size=200_000)]
    x = np.column_stack([one_hot, one_hot[:, 0], np.full(len(one_hot), 0.3)])
    x = x if long_side == "rows" else x.T
    y = rng.standard_normal(len(x))
    assert_close(least_squares(x, y).coef_, np.linalg.lstsq(x, y, rcond=1e-9)[0])


def test_the_rounding_of_a_mean_is_not_taken_for_a_feature():
    y = problem(21, 1)[1]
    constant = least_squares(np.full((21, 2), 0.1), y, fit_intercept=True)
    assert not constant.coef_.any()
    assert constant.intercept_ == pytest.approx(y.mean())

    steps = np.arange(21.0) ** 2
    shifted = least_squares(np.column_stack([steps + 1e9, steps + 3e9]), y, fit_intercept=True)
    assert_close(shifted.coef_, np.full(2, np.polyfit(steps, y, 1)[0] / 2))
