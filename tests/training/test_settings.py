"""SLIM's settings are checked once, above the backends."""

import inspect
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oxicuda_py as ox
from oxicuda_py.backends.cpu.backend import CpuBackend
from oxicuda_py.backends.profiles import CPU
from tests.slim_checks import assert_optimal, assert_same_bits

X = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]])

BAD_VALUES = {
    "lambda_l1": [-1, np.nan, np.inf, "1", 10**400],
    "lambda_l2": [0, -1, np.nan, np.inf, 1e-60, True],
    "max_iter": [0, -1, 1.5, None, True],
    "tol": [0, -1, np.nan, np.inf, "small", 10**400],
    "top_k": [0, 2.0, "all"],
    "row_top_k": [0, 2.0, "all"],
    "user_normalization": [-0.1, 3, None, np.nan],
    "item_normalization": [-0.1, 3, "0.5"],
    "rarity_shift": [-2, np.inf, None],
    "half_life": [0, -1, np.nan, "3 months", "", True],
    "popularity_blend": [-1, np.inf],
    "fill_popular": [1, "yes", None],
    "fade": [-0.1, 33, np.nan, "slow", True],
    "repeats": [1, "yes", None],
    "kind_weights": [{}, 1, {"view": np.nan}, {"view": 1, "View": 2}],
    "own_weights": [{}, "view=1", {"view": None}],
    "together": [1, "yes", None],
    "repeat_weight": [-1, np.inf, None],
    "order_window": [0, 1001, 2.5, True],
    "reverse_weight": [-0.1, 1.1, None],
    "two_hops": [-1, np.nan, None],
    "feature_weight": [-1, np.inf, None],
    "row_neighbors": [0, -3, 0.5, True],
    "max_neighbors": [0, -3, 0.5],
    "solver": ["lbfgs", None],
    "backend": ["gpu", ["cpu"]],
    "device": [-1, "cuda:0"],
    "n_threads": [0, -2, 1.5, 10**9],
    "memory_limit": [0, -5, "lots", "6 GBs", np.nan, 10**400, "9" * 400],
}


@pytest.mark.parametrize("name", ox.SLIM().get_params())
def test_a_bad_setting_is_refused_by_name(name):
    error = ox.InvalidLambda if name.startswith("lambda") else ox.InvalidConfig
    assert issubclass(error, ox.RecsysError)
    for value in BAD_VALUES[name]:
        model = ox.SLIM(**{name: value})
        for method in (model.fit, model.plan):
            with pytest.raises(error, match=f"^{name} (must|gives) "):
                method(X)


def test_the_defaults():
    model = ox.SLIM().fit(X)
    assert (model.lambda_l1, model.lambda_l2, model.max_iter, model.tol) == (None, None, 100, 1e-4)
    # The items have 2, 3 and 2 users.
    assert (model.lambda_l1_, model.lambda_l2_) == (0.01, round(2 * (2**4 * 3**3) ** (1 / 7), 1))
    assert model.solver_ in ("gram", "residual")
    assert_optimal(model, X)


def test_numpy_scalars_and_a_boundless_max_iter_are_taken():
    model = ox.SLIM(lambda_l1=np.float32(0.5), lambda_l2=np.int8(2), max_iter=10**30)
    assert_same_bits(model.fit(X), ox.SLIM(lambda_l1=0.5, lambda_l2=2).fit(X))


def test_a_failed_fit_leaves_the_fitted_model_as_it_was():
    def interrupt(_fraction):
        raise KeyboardInterrupt

    model = ox.SLIM().fit(X)
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.ones((2, 5)), progress=interrupt)
    assert_same_bits(model, ox.SLIM().fit(X))


def test_init_must_be_a_fitted_slim_of_the_same_catalogue():
    for init in (ox.SLIM(), ox.EASE().fit(X), "model.npz"):
        with pytest.raises(ox.InvalidConfig, match="init must be a fitted SLIM"):
            ox.SLIM().fit(X, init=init)
    other = ox.SLIM().fit(ox.Interactions(X, item_ids=["a", "b", "c"]))
    with pytest.raises(ox.InvalidConfig, match="no item id in common"):
        ox.SLIM().fit(X, init=other)


def test_a_model_can_start_from_itself_and_from_its_file(tmp_path):
    model = ox.SLIM(tol=1e-6).fit(X)
    model.save(tmp_path / "model.npz")
    for init in (ox.load(tmp_path / "model.npz"), model):
        assert not model.set_params(tol=1e-3).fit(X, init=init).n_updates_.any()


def test_soft_threshold():
    assert ox.soft_threshold(0.3, 0.5) == ox.soft_threshold(0.5, 0.5) == 0
    assert_allclose(ox.soft_threshold([1.2, -1.2, -0.5], 0.5), [0.7, -0.7, 0])
    for threshold in (-0.1, np.nan):
        with pytest.raises(ox.InvalidLambda):
            ox.soft_threshold(1, threshold)


def test_minus_one_thread_means_every_core():
    assert ox.SLIM(n_threads=-1).plan(X).n_workers == ox.SLIM().plan(X).n_workers
    assert ox.EASE(n_threads=-1).fit(X).recommend(items=[0], k=1).indices.tolist() == [1]


@pytest.mark.parametrize(("has", "lacks"), [("gram", "residual"), ("residual", "gram")])
def test_a_solver_that_a_backend_lacks_is_no_choice_of_auto(monkeypatch, has, lacks):
    monkeypatch.setattr(CpuBackend, "profile", CPU._replace(costs={has: CPU.costs[has]}))
    assert ox.SLIM(backend="cpu").fit(X).solver_ == has
    with pytest.raises(ox.InvalidConfig, match=rf"no solver='{lacks}'.*\['auto', '{has}'\]"):
        ox.SLIM(backend="cpu", solver=lacks).fit(X)


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_every_parameter_is_documented_and_what_is_returned_is_exported(kind):
    entries = re.findall(r"^(\w+(?:, \w+)*)(?: : |$)", inspect.getdoc(kind), re.MULTILINE)
    documented = ", ".join(entries).split(", ")
    assert set(kind().get_params()) <= set(documented)
    assert type(kind().plan(X)) is ox.Plan and type(kind().fit(X).rule_) is ox.ValueRule
    with pytest.raises(ox.NotFitted):
        kind().recommend(X)
