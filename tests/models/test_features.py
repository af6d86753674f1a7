import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import oxicuda_py as ox
from oxicuda_py.training import features, plan
from tests.logs import catalogue, shop

LOG, TABLE = shop(), catalogue()
NEW = list(range(80, 88))


def dense(model):
    return model.weights_.toarray() if sp.issparse(model.weights_) else model.weights_


@pytest.fixture(params=[ox.SLIM, ox.EASE])
def model(request):
    return request.param(lambda_l2=50).fit(LOG, item_features=TABLE)


def test_a_new_item_is_recommended_and_leads_on_as_the_one_that_it_is_like(model):
    assert model.item_ids_.tolist() == list(range(88))
    assert not model.item_popularity_[NEW].any() and not dense(model).diagonal().any()
    for new in NEW:
        like = 5 * (new - 80)
        assert model.recommend(items=[like], k=1, candidates=NEW).items == [new]
        assert model.similar_items(new, k=1)["item"].tolist() == [like]
        assert model.recommend(items=[new]).has_signal.all()


def test_a_new_item_borrows_from_what_shares_no_word_with_it():
    log = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": ["tea", "pot"] * 2 + ["nut", "bolt"]})
    table = pd.DataFrame({"item": ["tea", "chai", "nut"], "tags": [["hot"], ["hot"], ["steel"]]})
    model = ox.SLIM().fit(log, item_features=table)
    assert set(model.similar_items("chai")["item"]) == {"tea", "pot"}
    assert set(model.similar_items("pot")["item"]) == {"tea", "chai"}


def test_the_weight_scales_what_is_added_to_the_plain_fit(model):
    plain = np.pad(dense(type(model)(lambda_l2=50).fit(LOG)), (0, len(NEW)))
    added = (dense(model) - plain) / model.feature_weight
    for weight in (0, 3):
        model.set_params(feature_weight=weight).fit(LOG, item_features=TABLE)
        np.testing.assert_allclose(dense(model), plain + weight * added, atol=1e-3)


def test_rows_lists_and_files_describe_alike(tmp_path):
    tags = TABLE[["range", "category"]].to_numpy().tolist()
    as_lists = pd.DataFrame({"tags": tags, "sku": TABLE["item"]})
    as_lists.explode("tags").to_csv(tmp_path / "rows.csv", index=False)
    as_lists.to_parquet(tmp_path / "lists.parquet")
    expected = dense(ox.SLIM().fit(LOG, item_features=as_lists))
    priced = as_lists.assign(price=TABLE["price"], available=TABLE["in_stock"])
    for table in (tmp_path / "rows.csv", tmp_path / "lists.parquet", priced):
        model = ox.SLIM(n_threads=1).fit(LOG, item_features=table)
        assert model.item_ids_.dtype == np.int64
        assert_array_equal(dense(model), expected)


def test_a_new_id_that_is_no_number_makes_them_all_text():
    table = TABLE.astype({"item": str}).replace({"item": {"87": "087"}})
    assert ox.SLIM().fit(LOG, item_features=table).item_ids_[-2:].tolist() == ["86", "087"]


def test_the_table_is_saved_and_pickled(model):
    model.save(file := io.BytesIO())
    for copy in (ox.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(copy.similar_items(), model.similar_items())


def test_row_top_k_bounds_the_borrowed_weights_too(model):
    model.set_params(row_top_k=7).fit(LOG, item_features=TABLE)
    assert np.count_nonzero(dense(model), axis=1).max() == 7


def test_a_word_that_all_share_leads_to_a_bounded_number_of_items(monkeypatch):
    longest, keep_largest = [], plan.keep_largest

    def watched(rows, k, ties):
        longest.append(rows.lengths.max())
        return keep_largest(rows, k, ties)

    monkeypatch.setattr(plan, "keep_largest", watched)
    model = ox.SLIM().fit(LOG, item_features=pd.DataFrame({"item": range(3000), "shop": "ours"}))
    assert max(longest) == features.ITEMS_PER_WORD
    assert len(model.similar_items(2999)) == 10


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(item="x" + TABLE["item"].astype(str)), "describes 0 of .* 'x0'.* lacks 0"),
        (TABLE[["item"]], "no column beside its ids"),
        (TABLE[:0], "no rows"),
        (LOG, "it is a log.*feature_columns"),
        (np.eye(80), "DataFrame or a file"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(ox.InvalidData, match=message):
        ox.SLIM().fit(LOG, item_features=table)


def test_mostly_unmatched_ids_are_reported():
    with pytest.warns(ox.RecsysWarning, match="describes 10 of the log's 80 items"):
        ox.SLIM().fit(LOG, item_features=TABLE.assign(item=TABLE["item"] + 70))


def test_a_log_can_describe_its_own_items():
    log = LOG.merge(TABLE[["item", "name"]]).astype({"user": str})
    remarks = pd.DataFrame({"user": None, "item": [3, 999], "timestamp": LOG["timestamp"].max()})
    log = pd.concat([log, remarks.assign(name="damaged")])
    model = ox.SLIM().fit(ox.read_interactions(log, skip_missing=True, feature_columns="name"))
    expected = ox.SLIM().fit(LOG, item_features=TABLE[["item", "name"]][:80])
    pd.testing.assert_frame_equal(model.similar_items(), expected.similar_items())
    with pytest.raises(ox.InvalidData, match="no column 'title'"):
        ox.read_interactions(log, skip_missing=True, feature_columns=["title"])


@pytest.mark.filterwarnings("ignore:The best .* is on the edge")
@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_tune_searches_the_weight_only_given_a_table(kind):
    result = ox.tune(kind(), LOG, item_features=TABLE, validation="time")
    assert result.trials["feature_weight"].nunique() > 1
    assert result.model.feature_weight == result.best_params["feature_weight"] > 0
    assert result.model.recommend(items=[5], k=1, candidates=NEW).items == [81]
    assert "feature_weight" not in ox.tune(kind(), LOG, validation="time").trials
