"""Ids, histories and filters are matched by their labels, or refused by name."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxicuda_py as ox
from oxicuda_py.data.ids import IdIndex
from tests.handmade import model_with, plain_ranking, random_sparse


def polars():
    """Only the cases that call this skip where Polars is missing."""
    return pytest.importorskip("polars")


BASKETS = {
    "ann": ["tea", "milk", "scone"],
    "bob": ["tea", "scone", "jam"],
    "cat": ["coffee", "milk", "bun"],
    "dan": ["tea", "milk"],
    "eve": ["tea", "jam", "bun"],
}
ROWS = [(user, item) for user, items in BASKETS.items() for item in items]
LOG = pd.DataFrame(ROWS, columns=["user", "item"])

TABLES = {
    "pandas": lambda frame: frame,
    "categories": lambda frame: frame.astype("category"),
    "indexed": lambda frame: frame.set_index("user"),
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "polars": lambda frame: polars().from_pandas(frame),
    "polars categories": lambda frame: polars().from_pandas(frame).cast(polars().Categorical),
    "polars enums": lambda frame: (
        polars().from_pandas(frame).cast(polars().Enum(np.unique(LOG).tolist()))
    ),
    "tuples": lambda frame: list(frame.itertuples(index=False, name=None)),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "records": lambda frame: frame.to_dict("records"),
    "with a header": lambda frame: [list(frame), *frame.to_numpy().tolist()],
    "array": lambda frame: frame.to_numpy(),
    "interactions": ox.read_interactions,
}
LISTS = {
    "series": pd.Series,
    "categories": lambda ids: pd.Series(ids, dtype="category"),
    "arrow": pa.array,
    "dictionary": lambda ids: pa.chunked_array([pa.array(ids).dictionary_encode()]),
    "scalars": lambda ids: list(pa.array(ids)),
    "polars": lambda ids: polars().Series(ids),
    "enums": lambda ids: polars().Series(ids, dtype=polars().Enum(ids)),
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@pytest.fixture(scope="module")
def model():
    return ox.SLIM().fit(LOG)


def lists(recommendations):
    frame = recommendations.to_frame()
    return (
        frame.groupby("user")["item"].agg(list).to_dict() if "user" in frame else [*frame["item"]]
    )


@each_table
def test_any_table_serves_wherever_a_frame_does(model, table):
    test = pd.DataFrame({"user": ["dan"], "item": ["scone"]})
    assert (ox.SLIM().fit(table(LOG)).weights_ != model.weights_).nnz == 0
    assert lists(model.recommend(table(LOG), 2)) == lists(model.recommend(LOG, 2))
    assert ox.evaluate(model, table(LOG), table(test), 1)["ndcg"] == 1
    assert "scone" not in lists(model.recommend(LOG, exclude=table(test)))["dan"]
    assert lists(model.recommend(LOG, candidates=table(test))) == {"dan": ["scone"]}


@pytest.mark.parametrize("form", LISTS.values(), ids=LISTS)
def test_any_list_of_ids_serves_wherever_a_list_does(model, form):
    ids = ["jam", "bun"]
    assert model.recommend(LOG, 1, users=form(["dan", "ann"])).user_ids.tolist() == ["dan", "ann"]
    assert lists(model.recommend(items=form(ids))) == lists(model.recommend(items=ids))
    assert set(lists(model.recommend(items=["tea"], candidates=form(ids)))) == set(ids)
    assert not set(lists(model.recommend(items=["tea"], exclude=form(ids)))) & set(ids)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("no_signal", ["keep", "popular"])
@pytest.mark.parametrize("shared", ["neither", "candidates", "exclude"])
def test_each_users_own_filters_give_the_plain_ranking(backend, dense, no_signal, shared):
    rng = np.random.default_rng(0)
    weights = random_sparse((70, 70), 0.05, 0, values=(-1, 1, 2)).toarray()
    weights[3] = rng.integers(1, 3, 70)
    X = random_sparse((150, 70), 0.05, 1)
    model = model_with(weights, backend, dense=dense, data=ox.Interactions(X))
    wanted, banned = ({u: rng.permutation(70)[: u % n] for u in range(140)} for n in (40, 9))
    filters = {"candidates": wanted, "exclude": banned}
    if shared != "neither":
        filters[shared] = filters[shared][35]
    found = model.recommend(X, 6, no_signal=no_signal, **filters)
    for user, (row, score) in enumerate(zip(X.toarray(), X @ weights, strict=True)):
        own = [set(f.get(user, ()) if isinstance(f, dict) else f) for f in filters.values()]
        eligible = own[0] - own[1] - set(row.nonzero()[0])
        if no_signal == "popular":
            score = np.where(score > 0, 1000 * score, model.item_popularity_)
        listed = found.indices[user]
        assert listed[listed >= 0].tolist() == plain_ranking(
            score, eligible, 6, model.item_popularity_
        )


def test_own_candidates_score_with_the_bits_of_the_whole_ranking():
    rng = np.random.default_rng(0)
    model, X = model_with(rng.random((200, 200))), rng.random((9, 200)) * (rng.random(200) < 0.2)
    whole = model.recommend(X, 4)
    own = model.recommend(X, 4, candidates=dict(enumerate(whole.indices)))
    np.testing.assert_array_equal(own.scores, whole.scores)


def test_lists_by_user_and_a_table_of_items(model):
    expected = lists(model.recommend(LOG, exclude={"dan": ["scone", "jam"]}))
    banned = pd.DataFrame({"user": "dan", "item": ["scone", "jam"]})
    for form in (banned.groupby("user")["item"].agg(list), banned.to_dict("list")):
        assert lists(model.recommend(LOG, exclude=form)) == expected
    assert {*lists(model.recommend(items=["tea"], candidates=banned[["item"]]))} == {"scone", "jam"}
    with pytest.raises(ox.InvalidData, match="'query' holds ids of users"):
        model.recommend(LOG, exclude=banned.rename(columns={"user": "query"}))
    with pytest.warns(ox.RecsysWarning, match="holds for all"):
        model.recommend(LOG, exclude=banned[["item"]].assign(reason="sold out"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exclude": {"tea": 0.5}}, "exclude: A mapping must give each user a list"),
        ({"candidates": LOG["item"].value_counts()}, "candidates: This Series has items as its"),
        ({"exclude": pd.DataFrame({"a": ["x"], "b": ["y"]})}, "exclude: No column has a usual"),
        ({"users": LOG}, "must be a list of ids, not a DataFrame"),
        ({"users": {"dan": 1}}, "not a dict"),
        ({"histories": None, "items": LOG}, "items must be a list of ids"),
        ({"histories": None, "items": ["tea"], "exclude": LOG}, "given for each user"),
        ({"histories": BASKETS}, "A dict is not read"),
        ({"histories": list(BASKETS.values())}, "the same two to four cells"),
    ],
)
def test_what_would_be_a_guess_is_refused_by_name(model, arguments, message):
    with pytest.raises(ox.RecsysError, match=message):
        model.recommend(**{"histories": LOG} | arguments)


def test_a_lazy_polars_frame_is_refused_and_an_empty_one_has_no_pairs(model):
    frame = polars().from_pandas(LOG)
    with pytest.raises(ox.RecsysError, match="A LazyFrame is not read"):
        model.recommend(frame.lazy())
    assert model.predict(LOG, pairs=frame[:0]).shape == (0,)


def test_a_series_labelled_by_item_is_matched_by_label(model):
    row = LOG.assign(one=2.0).pivot(index="user", columns="item", values="one").loc["dan"][::-1]
    expected = model.predict(items={"tea": 2, "milk": 2})
    for series in (row, row.fillna(0), row.dropna().rename_axis(None)):
        np.testing.assert_array_equal(model.predict(series), expected)
        np.testing.assert_array_equal(model.predict(items=series), expected)
        assert len(model.recommend(series).indices) == 4
    numbered = ox.SLIM().fit(np.random.default_rng(0).random((30, 4)) < 0.5)
    by_label = numbered.predict(pd.Series([1, 0, 0, 0], index=[3, 2, 1, 0]))
    np.testing.assert_array_equal(by_label, numbered.predict(pd.Series([0, 0, 0, 1])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"histories": LOG.assign(item=LOG["item"].str.upper())}, "such as '[A-Z]+'.*like 'bun'"),
        ({"histories": LOG, "exclude": ["TEA"]}, "excludes nothing.*'TEA'"),
        ({"items": ["jam"], "exclude": [" tea"]}, "excludes nothing"),
        ({"histories": LOG, "exclude": {"dan": ["gin"]}}, "excludes nothing"),
        ({"histories": LOG, "candidates": {"DAN": ["jam"]}}, "No user of candidates"),
        ({"histories": LOG, "exclude": {"DAN": ["jam"]}}, "such as 'DAN'.*such as 'ann'"),
    ],
)
def test_ids_of_which_none_matches_are_refused(model, arguments, message):
    with pytest.raises(ox.UnknownId, match=message):
        model.recommend(**arguments)


@pytest.mark.parametrize("arguments", [{"items": ["gin"]}, {"items": ["tea"], "exclude": ["gin"]}])
def test_a_visitor_may_have_met_only_a_new_item(model, arguments):
    with pytest.warns(ox.RecsysWarning, match="'gin'") as caught:
        assert len(model.recommend(k=2, **arguments).items) == 2
    assert caught[0].filename == __file__


def test_ids_from_one_for_a_model_of_a_bare_matrix():
    X = np.random.default_rng(0).random((30, 8)) < 0.4
    model, from_zero = ox.SLIM().fit(X), pd.DataFrame(np.argwhere(X), columns=["user", "item"])
    model.recommend(from_zero)
    with pytest.raises(ox.InvalidData, match="run from 1 to 8, and the model's from 0 to 7"):
        model.recommend(from_zero + 1)


def test_a_warm_start_from_the_new_rows_alone(model):
    with pytest.raises(ox.InvalidData, match=r"2 entries.*had 14.*the whole log"):
        ox.SLIM().fit([("fay", "tea"), ("fay", "bun")], init=model)


@pytest.mark.parametrize("duplicates", ["last", "sum"])
def test_ratings_left_out_in_training_are_left_out_of_histories(duplicates, tmp_path):
    log = pd.concat([LOG, LOG[:3]]).assign(quantity=7)
    data = ox.read_interactions(log, rating_column=False, duplicates=duplicates)
    ox.SLIM().fit(data).save(tmp_path / "model.npz")
    model = ox.load(tmp_path / "model.npz")
    for histories in (log, ox.read_interactions(log), data.matrix):
        np.testing.assert_array_equal(
            model.predict(histories), data.matrix @ model.weights_.toarray()
        )


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_the_scores_of_pairs_come_in_the_order_given(backend, kind):
    X, rng = random_sparse((30, 12), 0.3, 0, values=(1, 2.5)), np.random.default_rng(0)
    model = kind(backend=backend, rarity_shift=0.2, popularity_blend=1).fit(X)
    pairs = np.c_[rng.integers(30, size=200), rng.integers(12, size=200)]
    expected = model.predict(X)[tuple(pairs.T)]
    for form in (
        pairs,
        pairs.tolist(),
        pd.DataFrame(pairs, columns=["user", "item"])[["item", "user"]],
    ):
        np.testing.assert_array_equal(model.predict(X, pairs=form), expected, strict=True)
    for nothing in ([], LOG[:0], pa.table(LOG[:0])):
        assert model.predict(X, pairs=nothing).shape == (0,)


def test_unknown_users_and_items_in_a_batch(model):
    pairs = [("zed", "tea"), ("dan", "gin"), ("dan", "scone")]
    scores = model.predict(LOG, pairs=pairs, unknown_users="new")
    np.testing.assert_array_equal(
        scores, [0, np.nan, model.recommend(LOG, 1, users="dan").scores[0]]
    )
    options = {"users": ["zed", "dan"], "no_signal": "popular"}
    served = lists(model.recommend(LOG, 1, unknown_users="new", **options))
    assert served == {"zed": ["tea"], "dan": ["scone"]}
    for call in (lambda: model.predict(LOG, pairs=pairs), lambda: model.recommend(LOG, **options)):
        with pytest.raises(ox.UnknownId, match=r"'zed'.*unknown_users='new'"):
            call()
    for bad in (["dan", "tea"], [(1, 2, 3)], [(1, 2), (3,)], {"dan": "tea"}):
        with pytest.raises(ox.InvalidData, match="pairs"):
            model.predict(LOG, pairs=bad)


def test_similar_items_for_many_are_those_for_each(backend):
    model = ox.SLIM(backend=backend, popularity_blend=5).fit(LOG)
    weights, ids = model.weights_.toarray(), model.item_ids_
    for item, rows in model.similar_items(k=2).groupby("item"):
        row = weights[ids.tolist().index(item)]
        best = plain_ranking(row, np.flatnonzero(row), 2)
        assert (rows["neighbor"].tolist(), rows["score"].tolist()) == (
            ids[best].tolist(),
            row[best].tolist(),
        )
        assert model.similar_items(item, 2)["item"].tolist() == ids[best].tolist()
    some = model.similar_items(
        ["tea", "jam"], candidates={"tea": ["jam", "milk"]}, exclude=["milk"]
    )
    assert some[["item", "rank", "neighbor"]].to_numpy().tolist() == [["tea", 1, "jam"]]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from([st.text("ab\0é\ud800", max_size=3), st.integers(-9, 9)]), st.data())
def test_an_id_is_found_exactly_where_it_is(one_id, data):
    catalogue = data.draw(st.lists(one_id, min_size=1, max_size=20, unique=True))
    wanted = data.draw(st.lists(st.sampled_from(catalogue) | one_id, min_size=1, max_size=4))
    places = [catalogue.index(each) if each in catalogue else -1 for each in wanted]
    assert IdIndex(catalogue).find(wanted).tolist() == places
