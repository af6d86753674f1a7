"""No figure flatters a model: not by what it has seen, nor by how its rival is treated."""

import pandas as pd
import pytest

import oxicuda_py as ox
from tests import logs

pytestmark = pytest.mark.filterwarnings("ignore:The best")

SHOP = logs.shop()
DATA = ox.read_interactions(SHOP)
TRAIN, TEST = ox.split(DATA)


@pytest.fixture(scope="module")
def model():
    return ox.SLIM().fit(TRAIN)


@pytest.mark.parametrize(
    ("data", "method"),
    [
        *((DATA, method) for method in ("time", "last", "random", "users")),
        (ox.read_interactions(SHOP[["user", "item"]]), "order"),
        (ox.read_interactions(SHOP, min_item_count=20), "time"),
        (ox.read_interactions(SHOP, min_item_count=20), "random"),
        (DATA.matrix, "random"),
    ],
)
def test_a_model_of_the_whole_log_is_refused_on_any_split_of_it(data, method, tmp_path):
    train, *histories, test = ox.split(data, method)
    given = histories[0] if histories else train
    ox.EASE().fit(data).save(tmp_path / "model.npz")
    with pytest.raises(ox.InvalidData, match="would flatter it"):
        ox.evaluate(ox.ItemModel.load(tmp_path / "model.npz"), given, test)
    assert ox.evaluate(ox.EASE().fit(train), given, test)["hit_rate"] > 0


def test_a_model_that_was_updated_with_the_test_is_refused():
    with pytest.raises(ox.InvalidData, match="would flatter it"):
        ox.evaluate(ox.EASE(half_life=5).fit(TRAIN).update(DATA), TRAIN, TEST)


def test_a_tuned_model_is_searched_again_on_the_past_with_its_table():
    table = logs.catalogue()
    tuned = ox.tune(ox.EASE(rarity_shift=0), SHOP, k=5, item_features=table)
    honest = ox.tune(ox.EASE(rarity_shift=0), TRAIN, k=5, item_features=table).model
    result = ox.backtest(tuned.model, SHOP, 5)
    assert result.model.get_params() == honest.get_params() and len(result.model.item_ids_) == 88
    assert result.metrics == ox.evaluate(honest, TRAIN, TEST, 5) != tuned.evaluation.metrics


@pytest.mark.parametrize(
    "settings", [{}, {"fill_popular": False}, {"half_life": 5, "repeats": True}]
)
@pytest.mark.parametrize("no_signal", ["keep", "drop", "popular"])
def test_the_lists_that_are_judged_are_those_that_are_served(settings, no_signal):
    sparse = ox.SLIM(lambda_l1=25, **settings).fit(TRAIN)
    served = sparse.recommend(TRAIN, 20, no_signal=no_signal)
    assert served.n_weak_users > 200
    lists, test = served.to_frame(), TEST.select(users=served.to_frame()["user"].unique())
    ours, theirs = (ox.evaluate(each, TRAIN, test, no_signal=no_signal) for each in (sparse, lists))
    assert ours == theirs


def test_a_rival_with_shorter_lists_is_compared_only_at_their_length(model):
    lists = model.recommend(TRAIN, 4).to_frame()
    result = ox.evaluate(model, TRAIN, TEST, [4, 10], against=lists)
    with pytest.raises(ox.InvalidData, match=r"only 4 items.*k=4"):
        result.verdict(result.against)
    result = ox.evaluate(model, TRAIN, TEST, 4, against=lists)
    assert not result.compare(result.against)["difference"].any()


@pytest.mark.parametrize("column", ["user", "item"])
def test_a_rival_that_spells_its_ids_otherwise_is_refused(model, column):
    lists = model.recommend(TRAIN, 20).to_frame()
    lists[column] = "no." + lists[column].astype(str)
    with pytest.raises(ox.UnknownId, match="Spell them alike"):
        ox.evaluate(model, TRAIN, TEST, against=lists)


def test_users_whom_a_rival_lacks_give_no_lead(model):
    lists = model.recommend(TRAIN, 20).to_frame().query("user % 3 > 0")
    with pytest.warns(ox.RecsysWarning, match="left out of comparisons"):
        result = ox.evaluate(model, TRAIN, TEST, against=lists)
    assert not result.compare(result.against)["difference"].any()


@pytest.mark.parametrize("name", ["popular", "recent", "next"])
def test_a_baseline_that_is_judged_learns_from_the_training_data_that_is_named(name):
    histories = SHOP[SHOP["timestamp"] < 1_702_000_000]
    test = SHOP[SHOP["timestamp"] > 1_714_000_000].merge(
        pd.DataFrame({"user": histories["user"].unique()})
    )
    result = ox.evaluate(name, histories, test, 5, baselines=TRAIN, allow_seen=True)
    assert result.metrics == result.baselines[name].metrics
    assert result.metrics != ox.evaluate(name, histories, test, 5, allow_seen=True)
