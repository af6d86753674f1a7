"""EASE at sizes with several tiles, and with all that surrounds a recommender."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import oxicuda_py as ox
from oxicuda_py.backends import inverse
from oxicuda_py.backends.algebra import HostAlgebra
from oxicuda_py.native import access
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.sparse.rows import Rows
from tests.ridge.direct import ease_weights, ratings


def test_real_ratings_match_a_float64_inverse_with_the_same_bits_on_any_threads(data_folder):
    data = ox.read_interactions(data_folder / "automotive/train.ijv")
    one, three = (ox.EASE(lambda_l2=50, backend="cpu", n_threads=n).fit(data) for n in (1, 3))
    assert np.array_equal(one.weights_, three.weights_)
    expected = ease_weights(data.matrix.toarray().astype(np.float64), 50)
    assert_allclose(one.weights_, expected, atol=2e-6)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("top_k", [None, 5])
def test_a_fit_holds_one_matrix_and_keeps_to_its_plan(monkeypatch, binary, top_k):
    monkeypatch.setattr(inverse, "block_size", lambda n: 32)
    monkeypatch.setattr(HostAlgebra, "tile", 128)
    monkeypatch.setattr(access, "HUGE_PAGE", 4096)  # padding that is never touched would count
    X = ratings(300, 1200, density=0.01)
    X = sp.csr_array(np.sign(X) if binary else X)
    model = ox.EASE(top_k=top_k, backend="cpu", n_threads=2).fit(X)  # compiles what it needs
    tracemalloc.start()
    try:
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    matrix = 4 * 1200**2
    assert matrix < peak <= model.plan(X).memory_needed < 1.25 * matrix


def test_a_million_items_are_refused_with_the_memory_needed():
    with pytest.raises(ox.InsufficientMemory, match=r"1,000,000 items needs 4\.0 TB"):
        ox.EASE(backend="cpu").fit(sp.eye_array(1_000_000, format="csr"))


def test_the_plan_reads_as_text():
    plan = ox.EASE(backend="cpu", memory_limit="1GB").plan(ratings(30, 20))
    assert "30 users × 20 items" in str(plan)
    assert str(plan).endswith("of 1 GB available")


def test_progress_rises_from_zero_to_one():
    reports = []
    ox.EASE(backend="numpy").fit(ratings(20, 800), progress=reports.append)
    assert (reports[0], reports[-1]) == (0, 1)
    assert len(reports) > 4
    assert reports == sorted(set(reports))


def test_an_interrupted_fit_leaves_the_previous_model():
    def interrupt(done):
        if done > 0:
            raise KeyboardInterrupt

    model = ox.EASE(backend="numpy").fit(ratings(20, 8))
    with pytest.raises(KeyboardInterrupt):
        model.fit(ratings(20, 600), progress=interrupt)
    assert model.weights_.shape == (8, 8)


def test_pruning_breaks_a_tie_by_the_lowest_index():
    kept = keep_largest(Rows.of_dense(np.float32([[0, -2, 5, 2, 2, 1]])), 3)
    assert kept.indices.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"lambda_l2": 0}, ox.InvalidLambda),
        ({"lambda_l2": -1}, ox.InvalidLambda),
        ({"lambda_l2": np.nan}, ox.InvalidLambda),
        ({"top_k": 0}, ox.InvalidConfig),
        ({"memory_limit": "plenty"}, ox.InvalidConfig),
    ],
)
@pytest.mark.parametrize("method", ["fit", "plan"])
def test_bad_settings(settings, error, method):
    with pytest.raises(error, match=next(iter(settings))):
        getattr(ox.EASE(backend="numpy", **settings), method)(ratings(5, 4))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_weights_do_not_depend_on_the_unit_of_the_values(scale):
    X = ratings(40, 12)
    weights = ox.EASE(lambda_l2=5 * scale**2, backend="numpy").fit(scale * X).weights_
    assert_allclose(weights, ease_weights(X, 5), atol=2e-6)


@pytest.mark.parametrize("top_k", [None, 2])
def test_from_a_frame_to_a_saved_model(tmp_path, top_k):
    baskets = [["tea", "milk"]] * 3 + [["tea", "lemon"], ["beer", "crisps"], ["beer", "crisps"]]
    frame = pd.DataFrame({"user": range(len(baskets)), "item": baskets}).explode("item")
    ox.EASE(lambda_l2=1, top_k=top_k, backend="cpu").fit(frame).save(tmp_path / "ease.npz")
    model = ox.load(tmp_path / "ease.npz")
    best = model.recommend(items=["tea"], k=1).to_frame()
    assert best["item"].tolist() == ["milk"]
    assert model.similar_items("beer", k=1)["item"].tolist() == ["crisps"]
    reasons = model.explain(items=["tea"], item="milk")
    assert reasons["contribution"].sum() == best["score"].item()


def test_tuning_and_evaluation():
    same_taste = np.arange(120)[:, None] % 3 == np.arange(30) % 3
    X = same_taste * np.sign(ratings(120, 30, density=0.7))
    plain = ox.EASE(backend="cpu", user_normalization=0, item_normalization=0, rarity_shift=0)
    result = ox.tune(plain, X)
    assert result.model.lambda_l2 in result.trials["lambda_l2"].tolist()
    assert_allclose(result.model.weights_, ease_weights(X, result.model.lambda_l2), atol=1e-4)
    train, test = ox.split(ox.Interactions(sp.csr_array(X)), seed=0)
    assert ox.evaluate(result.model.fit(train), train, test, k=5)["hit_rate"] > 0.9
