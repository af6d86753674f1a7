"""Fading histories, the weight for repeats, and models that allow them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from tests import logs
from tests.handmade import model_with

LOG = logs.shop(60, 30)
STEPS = logs.steps_of(LOG)
SETTINGS = {"fade": 0.5, "repeats": True, "repeat_weight": 0.3, "half_life": 30, "lambda_l2": 20}


@pytest.fixture(scope="module", params=[ox.SLIM, ox.EASE])
def model(request):
    return request.param(**SETTINGS, rarity_shift=0.1, popularity_blend=0.5).fit(LOG)


def values_of(histories=None, fade=1.0, data=None, **keywords):
    """The values of histories, as the scores of a model whose W is the identity."""
    data = ox.Interactions(np.ones((1, 30))) if data is None else data
    return model_with(np.eye(data.shape[1]), data=data, fade=fade).predict(histories, **keywords)


@pytest.mark.parametrize("fade", [0, 0.5, 2])
@pytest.mark.parametrize("timed", [True, False])
def test_an_items_value_is_the_sum_over_its_steps(fade, timed):
    log = LOG.sample(frac=1, random_state=0)
    log = log if timed else log[["user", "item"]]
    expected = [logs.faded(own, fade, 30) for _, own in sorted(logs.steps_of(log).items())]
    assert_allclose(values_of(log, fade), expected, rtol=1e-6)


def test_a_list_is_oldest_first_and_a_set_is_one_step():
    assert_allclose(values_of(items=[2, 1, 2, 0])[:3], [1, 1 / 3, 1 / 4 + 1 / 2])
    assert_allclose(values_of(items=[[2, 1], 2, (0, 1)])[:3], [1, 1 / 3 + 1, 1 / 3 + 1 / 2])
    assert_allclose(values_of(items={2: 4.0, 0: 3.0})[:3], [3, 0, 2])
    assert_allclose(values_of(items={2, 0})[:3], [1, 0, 1])
    assert_allclose(values_of(pd.Series({2: 4.0, 0: 3.0}))[:3], [3, 0, 4])
    assert not values_of(items=[]).any()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [5 / 3 + 2, 1 / 2]),
        ({"binary": True}, [1 / 3 + 1, 1 / 2]),
        ({"duplicates": "sum"}, [6 / 3 + 2, 1 / 2]),
        ({"duplicates": "max", "threshold": 4}, [5, 0]),
        ({"duplicates": "sum", "threshold": 7}, [6 / 2 + 2, 0]),
    ],
)
def test_each_step_is_valued_by_the_rule(rule, expected):
    rows = [("u", "a", 1, 10), ("u", "a", 5, 10), ("u", "b", 1, 20), ("u", "a", 2, 30)]
    log = pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])
    data = ox.read_interactions(log, **rule)
    assert_allclose(values_of(log, data=data)[0], expected, rtol=1e-6)


def test_a_matrix_has_no_order(model):
    with pytest.raises(ox.InvalidData, match=r"fade.*no order"):
        model.recommend(np.ones(30))
    for name in ("fade", "order_window"):
        with pytest.raises(ox.InvalidData, match=f"{name} needs the order"):
            ox.SLIM(**{name: 1}).fit(np.eye(3))


def test_one_history_has_the_same_bits_by_every_route(model, tmp_path):
    model.save(tmp_path / "model.npz")
    served, batch = ox.ItemModel.load(tmp_path / "model.npz"), model.recommend(LOG, 30)
    for user in range(10):
        for one in (
            model.recommend(LOG, 30, users=user),
            served.recommend(k=30, items=STEPS[user]),
        ):
            assert_array_equal(one.indices, batch.indices[user])
            assert_array_equal(one.scores, batch.scores[user])
            assert one.items == batch.items[user]


def test_explanations_add_up_and_an_export_reproduces_the_scores(model):
    scores, table = model.predict(LOG, users=3), pd.concat(model.weight_batches())
    values = logs.faded(STEPS[3], 0.5, 30)
    values = np.append(values, np.sqrt(values.sum()))
    parts = values[table["item"].fillna(-1).to_numpy(int)] * table["weight"]
    assert_allclose(np.bincount(table["neighbor"], parts), scores, atol=1e-5)
    for item in range(30):
        explained = model.explain(LOG, item, user=3)
        assert explained["contribution"].sum() == pytest.approx(scores[item], abs=1e-5)
        assert (explained["item"] == item).any() == (values[item] > 0)


def test_the_weight_for_repeats_is_a_diagonal_and_needs_no_fit():
    model = ox.SLIM().fit(LOG)
    before = model.weights_
    added = (model.set_params(repeat_weight=2).weights_ - before).tocoo()
    assert_array_equal(added.row, added.col)
    events = LOG.groupby("item")["user"]
    repeats = events.size() - events.nunique()
    rates = (repeats * len(LOG) / repeats.sum() + 20) / (events.size() + 20)
    assert_allclose(added.data, 2 * np.sqrt(rates), rtol=1e-5)
    model.weights_ = doubled = 2 * model.weights_
    assert_allclose(sp.csr_array(model.weights_).toarray(), doubled.toarray(), rtol=1e-6)


def test_a_model_with_repeats_recommends_them_unless_told_not_to(model, tmp_path):
    model.save(tmp_path / "model.npz")
    own = {item for basket in STEPS[0] for item in basket}
    for each in (model, ox.load(tmp_path / "model.npz")):
        assert own & set(each.recommend(LOG, 3, users=0).items)
        assert not own & set(each.recommend(LOG, 3, users=0, allow_seen=False).items)
        assert 5 not in each.similar_items(5)["item"].tolist()


def test_steps_with_kinds_of_event_are_read_as_a_log_of_them_is():
    kinds = np.resize(["view", "purchase", "view"], len(log := logs.shop()))
    data = ox.read_interactions(log.assign(event=kinds), event_values={"view": 1, "purchase": 5})
    model = ox.SLIM(fade=1, repeat_weight=1).fit(data)
    steps = [{3: "view"}, {3: "purchase", 1: "view"}, {2: "view"}]
    rows = [(0, item, kind, at) for at, step in enumerate(steps) for item, kind in step.items()]
    history = pd.DataFrame(rows, columns=["user", "item", "event", "timestamp"])
    assert_array_equal(model.predict(items=steps), model.predict(history, users=0))
    for unclear in ([("3", "purchase")], [{3: "view"}, 2]):
        with pytest.raises(ox.InvalidData, match="make every step a dict"):
            model.predict(items=unclear)
