"""The shift, the lift, the blend and the popular fill, which act on a fitted model."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import gmean

import oxicuda_py as ox
from tests.handmade import model_with, plain_ranking

N_ITEMS = 24
START = np.datetime64("2024-01-01T00:00:00")
SCORING = {"rarity_shift": 0.2, "half_life": 3, "popularity_blend": 2}


def shop_log(n=600):
    """With repeats, and tastes that drift towards the higher items."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 30, n))
    items = np.clip(days / 2 + rng.integers(-4, 12, n), 0, N_ITEMS - 1).astype(int)
    times = START + (86_400 * days).astype("timedelta64[s]")
    return pd.DataFrame({"user": rng.integers(90, size=n), "item": items, "time": times})


LOG = shop_log()
DATA = ox.read_interactions(LOG)
each_kind = pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])


def dense(weights):
    return sp.csr_array(weights).toarray()


def stated_scoring(W, log, rarity_shift, half_life, popularity_blend):
    """The weights and each user's blend, as docs/reference/scores.md defines them."""
    ages = (log["time"].max() - log["time"]) / pd.Timedelta(days=1)
    recent = np.bincount(log["item"], 0.5 ** (ages / half_life), N_ITEMS)
    shares, smoothing = recent / recent.sum(), 2 / recent.sum()
    lift = (shares + smoothing) / (
        np.bincount(log["item"], minlength=N_ITEMS) / len(log) + smoothing
    )
    entries = np.maximum(DATA.matrix.sum(axis=0), 1)
    sizes = DATA.matrix.sum(axis=1)
    blend = popularity_blend * np.outer(np.sqrt(sizes / gmean(sizes)), shares)
    return W * np.outer(entries, 1 / entries) ** rarity_shift * lift, blend


@each_kind
def test_every_way_of_scoring_follows_the_formulas(backend, kind):
    fitted = dense(kind(lambda_l2=20, backend=backend).fit(DATA).weights_)
    model = kind(lambda_l2=20, backend=backend, **SCORING).fit(DATA)
    weights, blend = stated_scoring(fitted, LOG, **SCORING)
    assert_allclose(dense(model.weights_), weights, rtol=1e-5)
    scores = model.predict(DATA)
    assert_allclose(scores, DATA.matrix @ weights + blend, atol=1e-5)

    everything = dict.fromkeys(DATA.user_ids, range(N_ITEMS))
    for filters in ({}, {"candidates": range(N_ITEMS)}, {"candidates": everything}):
        found = model.recommend(DATA, N_ITEMS, allow_seen=True, **filters)
        assert found.indices.tolist() == [plain_ranking(s, range(N_ITEMS), N_ITEMS) for s in scores]
        assert_array_equal(found.scores, np.take_along_axis(scores, found.indices, axis=1))
    assert model.recommend(items=[], k=1).indices.tolist() == [blend[0].argmax()]


@each_kind
@pytest.mark.parametrize("spelling", [int, str])
def test_explanations_and_the_export_add_up_to_the_score(kind, spelling):
    data = ox.read_interactions(LOG.astype({"item": spelling}))
    model = kind(lambda_l2=20, **SCORING).fit(data)
    scores = pd.Series(model.predict(data, users=5), model.item_ids_)
    parts = model.explain(data, 20, user=5)
    assert parts["contribution"].sum() == pytest.approx(scores[spelling(20)], abs=1e-6)
    assert parts["item"].isna().sum() == 1

    table = pd.concat(model.weight_batches())
    history = set(LOG["item"][LOG["user"] == 5].map(spelling))
    table.loc[table["item"].isna(), "weight"] *= np.float32(len(history) ** 0.5)
    served = table[table["item"].isin(history) | table["item"].isna()].groupby("neighbor")["weight"]
    assert_allclose(served.sum()[scores.index], scores, atol=1e-5)


def test_the_scoring_changes_with_no_new_fit_and_changes_back():
    model = ox.SLIM(lambda_l2=20).fit(DATA)
    before = model.recommend(DATA).scores
    model.set_params(**SCORING)
    with pytest.raises(ox.InvalidConfig, match="Call update"):
        model.recommend(DATA)
    expected = ox.SLIM(lambda_l2=20, **SCORING).fit(DATA).recommend(DATA).scores
    assert_array_equal(model.update(LOG).recommend(DATA).scores, expected)
    model.set_params(rarity_shift=0, half_life=None, popularity_blend=0)
    assert_array_equal(model.recommend(DATA).scores, before)
    with pytest.raises(ox.InvalidConfig, match="rarity_shift must be"):
        model.set_params(rarity_shift="much").recommend(DATA)


def test_assigned_weights_are_those_that_score():
    model = ox.SLIM(lambda_l2=20, **SCORING).fit(DATA)
    model.weights_ = doubled = 2 * model.weights_
    assert_allclose(dense(model.weights_), dense(doubled), rtol=1e-6)


@pytest.mark.parametrize("part", [slice(None), slice(600, None), slice(550, None)])
def test_an_update_from_the_whole_log_or_its_latest_rows(part):
    later = LOG[-80:].assign(time=LOG["time"] + pd.Timedelta(days=5), item=LOG["item"] // 2)
    whole = pd.concat([LOG, later])
    model = ox.SLIM(lambda_l2=20, **SCORING).fit(DATA).update(whole[part])
    weights, blend = stated_scoring(
        dense(ox.SLIM(lambda_l2=20).fit(DATA).weights_), whole, **SCORING
    )
    assert_allclose(model.predict(DATA), DATA.matrix @ weights + blend, atol=1e-5)


def test_updates_that_cannot_be_right_say_so():
    model = ox.SLIM(half_life=3).fit(DATA)
    assert model.update(LOG[-50:]).updated_["events"] == 0
    tomorrow = LOG[-50:].assign(time=LOG["time"].max() + pd.Timedelta(days=1))
    with pytest.warns(ox.RecsysWarning, match="events are of items that the model does not know"):
        model.update(tomorrow.assign(item=np.arange(50)))
    with pytest.raises(ox.InvalidData, match="Give the whole log"):
        model.set_params(half_life=9).update(tomorrow, rows="new")
    with pytest.raises(ox.InvalidData, match="needs times"):
        ox.SLIM(half_life=3).fit(DATA.matrix)
    with pytest.raises(ox.InvalidConfig, match="needs a half_life"):
        ox.SLIM().fit(DATA).update(LOG)


@each_kind
@pytest.mark.parametrize(
    "period", [1.5, "36h", "1.5 days", timedelta(hours=36), np.timedelta64(36, "h")]
)
def test_a_model_of_time_comes_back_whole(kind, period, tmp_path):
    model = kind(lambda_l2=20, **SCORING | {"half_life": period}).fit(DATA)
    expected = kind(lambda_l2=20, **SCORING | {"half_life": 1.5}).fit(DATA)
    model.save(tmp_path / "model.npz")
    tomorrow = LOG[:50].assign(time=LOG["time"].max() + pd.Timedelta(days=1))
    copies = [ox.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))]
    assert all(np.array_equal(copy.predict(DATA), expected.predict(DATA)) for copy in copies)
    assert_array_equal(
        copies[0].update(tomorrow).predict(DATA), expected.update(tomorrow).predict(DATA)
    )


@pytest.mark.parametrize("name", ["trend_recent", "trend_total"])
def test_a_damaged_trend_is_refused(name, tmp_path):
    ox.SLIM(half_life=3).fit(DATA).save(path := tmp_path / "model.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: -arrays[name]})
    with pytest.raises(ox.InvalidModelFile, match="trend is out of range"):
        ox.load(path)


def test_fill_popular_orders_zeros_and_leaves_other_scores_alone():
    data = ox.Interactions(np.tril(np.ones((5, 5)))[:, ::-1])  # the last item is the most popular
    weights = np.zeros((5, 5))
    weights[0, 1] = 1
    model = model_with(weights, data=data, fill_popular=True)
    assert model.recommend(items=[], k=3).indices.tolist() == [4, 3, 2]
    assert model.recommend(items=[0], k=3, exclude=[4]).indices.tolist() == [1, 3, 2]
    assert model.recommend(items=[0], min_score=0.5).indices.tolist() == [1]
    assert model.recommend(items=[0], no_signal="drop").indices.tolist() == [1]
    weights[0, 4] = -1
    signed = model_with(weights, data=data, dense=True, fill_popular=True)
    assert signed.recommend(items=[0]).scores.tolist() == [1, 0, 0, -1]
    assert signed.recommend(items=[], k=3).indices.tolist() == [4, 3, 2]
    assert model.set_params(fill_popular=False).recommend(items=[], k=3).indices.tolist() == [
        0,
        1,
        2,
    ]
