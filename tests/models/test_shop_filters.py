from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from tests.logs import DAY, catalogue, shop

LOG, TABLE = shop(), catalogue()
TABLE.loc[TABLE["item"] % 11 == 0, "category"] = None
DATA = ox.read_interactions(LOG)
LATEST = LOG.groupby("item")["timestamp"].max()
ACTIVE = set(LATEST.index[LATEST.max() - LATEST <= 3 * DAY])
IN_STOCK = set(TABLE["item"][TABLE["in_stock"]])
NAMES = TABLE["name"].to_numpy(object)


@pytest.fixture(scope="module", params=[ox.SLIM(lambda_l1=8), ox.EASE()], ids=["SLIM", "EASE"])
def model(request):
    return request.param.set_params(half_life=30, popularity_blend=0).fit(DATA, item_features=TABLE)


def within(ranked, allowed, column, most):
    counts, kept = Counter(), []
    for item in filter(allowed.__contains__, ranked):
        counts[group := TABLE[column][item]] += 1
        kept += [item] * bool(pd.isna(group) or counts[group] <= most)
    return kept


@pytest.mark.parametrize(
    ("filters", "allowed"),
    [
        ({"active_within": "72h"}, ACTIVE),
        ({"available": "in_stock"}, IN_STOCK),
        ({"available": "in_stock", "active_within": 3, "max_per": ("range", 1)}, ACTIVE & IN_STOCK),
        ({"max_per": ("category", 1)}, set(range(88))),
        ({"max_per": ("category", 500)}, set(range(88))),
    ],
)
@pytest.mark.parametrize(
    "others",
    [
        {},
        {"no_signal": "popular", "exclude": [1, 2], "min_score": 0.02},
        {"no_signal": "drop", "candidates": range(0, 88, 2), "allow_seen": True},
        {"candidates": {user: range(user % 30, 70) for user in range(300)}},
    ],
)
def test_the_filters_take_from_the_whole_ranking(model, filters, allowed, others):
    assert 10 < len(ACTIVE) < 70
    users, cap = list(range(40)), filters.get("max_per", ("range", 88))
    whole = model.recommend(DATA, 88, users=users, **others).items
    expected = [within(ranked, allowed, *cap)[:5] for ranked in whole]
    batch = model.recommend(DATA, 5, users=users, **filters, **others)
    assert batch.items == expected
    for user in users[:5]:
        one = model.recommend(DATA, 5, users=user, **filters, **others)
        assert one.items == expected[user]
        np.testing.assert_array_equal(one.scores, batch.scores[user, : len(one.scores)])


def test_similar_items_take_the_filters(model):
    found = model.similar_items(1, 4, available="in_stock", max_per=("category", 1))["item"]
    assert found.tolist() == within(model.similar_items(1, 88)["item"], IN_STOCK, "category", 1)[:4]


def test_update_renews_what_is_active():
    model = ox.SLIM(half_life=30).fit(DATA)
    model.update(LOG[:2].assign(timestamp=LATEST.max() + 2 * DAY))
    assert set(model.recommend(items=[], k=80, active_within=1).items) == set(LOG["item"][:2])
    model.update(LOG, rows="whole")
    assert set(model.recommend(items=[], k=80, active_within=3).items) == ACTIVE


def test_availability_is_a_word_or_a_count():
    stock = ["Yes", "no", "3", "0", "-1", None, "in_stock", "FALSE", "1,5", "0,0"]
    table = pd.DataFrame({"item": range(10), "stock": stock, "note": "soon"})
    model = ox.SLIM().fit(LOG, item_features=table)
    assert set(model.recommend(items=[], available="stock").items) == {0, 2, 6, 8}
    with pytest.raises(ox.InvalidData, match="'note' holds 'soon'"):
        model.recommend(items=[], available="note")


@pytest.mark.parametrize(
    ("filters", "without", "with_table"),
    [
        ({"available": "stock"}, "needs a table", "one of 'name'"),
        ({"max_per": ("category", 0)}, "needs a table", "at least 1"),
        ({"max_per": 2}, "a column and a number", "a column and a number"),
        ({"active_within": "soon"}, "a period", "a period"),
    ],
)
def test_a_bad_filter_is_refused(model, filters, without, with_table):
    for each, message in ((ox.SLIM().fit(LOG), without), (model, with_table)):
        with pytest.raises(ox.InvalidConfig, match=message):
            each.recommend(items=[1], **filters)


def test_activity_needs_times():
    with pytest.raises(ox.InvalidConfig, match="needs the times"):
        ox.SLIM().fit(LOG[["user", "item"]]).recommend(items=[1], active_within=3)


def test_names_stand_beside_both_ids(model):
    model = model.item_model_.with_parameters(popularity_blend=1)
    lists, explained = model.recommend(DATA, 3), model.explain(DATA, 1, user=0)
    assert lists.names == [NAMES[items].tolist() for items in lists.items]
    assert explained["name"].isna().tolist() == explained["item"].isna().tolist()
    for frame in (lists.to_frame(), model.similar_items(1), explained.dropna()):
        assert frame["name"].tolist() == NAMES[frame["item"].tolist()].tolist() != []
    for frame in (model.similar_items(), pd.concat(model.weight_batches()).dropna()):
        assert frame["item_name"].tolist() == NAMES[frame["item"].tolist()].tolist() != []
        assert frame["name"].tolist() == NAMES[frame["neighbor"]].tolist()
    assert ox.SLIM().fit(LOG).recommend(items=[1], k=2).names == [None, None]


FILTERS = [
    {"available": "in_stock"},
    {"active_within": 30},
    {"exclude": [0, 1]},
    {"candidates": range(5, 80)},
]


@pytest.mark.parametrize("no_signal", ["keep", "popular"])
@pytest.mark.parametrize("filters", FILTERS, ids=lambda filters: next(iter(filters)))
def test_a_filtered_fill_is_by_popularity_and_sorts_no_catalogue(monkeypatch, filters, no_signal):
    model, sizes = ox.SLIM().fit(LOG, item_features=TABLE), [0]
    offered = model.recommend(items=[], k=88, no_signal=no_signal, **filters).indices
    assert len(offered) > 60 and (np.diff(model.item_popularity_[offered]) <= 0).all()

    def counted(sort, values, *arguments, **options):
        if np.ndim(values) > 1 or (np.diff(values) < 0).any():
            sizes.append(np.size(values))
        return sort(values, *arguments, **options)

    for name in ("sort", "argsort", "lexsort"):
        monkeypatch.setattr(np, name, partial(counted, getattr(np, name)))
    found = model.recommend(items=[], k=5, no_signal=no_signal, **filters)
    assert found.indices.tolist() == offered[:5].tolist()
    assert max(sizes) <= 10
