import sys
import weakref
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import oxicuda_py as ox
from bench.datasets import shaped_like
from oxicuda_py.evaluation.metrics import METRICS
from oxicuda_py.models.ease import EaseFitter
from oxicuda_py.parameters import declarations
from oxicuda_py.serving.filters import Eligible
from oxicuda_py.training.runner import LocalRunner
from oxicuda_py.training.trainer import Trainer
from oxicuda_py.tuning import ranges, search, stages, trials
from tests.data.views import seen
from tests.evaluation.logs import drifting_log

PENALTIES = ["lambda_l1", "lambda_l2"]
SEARCHED = [*PENALTIES, "user_normalization", "item_normalization", "rarity_shift"]


def clustered(n_users=300, n_items=60, seed=0):
    """The values all differ, since rounding would break the ties between the scores of ones."""
    rng = np.random.default_rng(seed)
    alike = np.arange(n_users)[:, np.newaxis] % 6 == np.arange(n_items) % 6
    present = rng.random((n_users, n_items)) < np.where(alike, 0.35, 0.04)
    return ox.Interactions(present * rng.uniform(0.9, 1.1, present.shape))


DATA = clustered()


@pytest.fixture(scope="module")
def result():
    return ox.tune(ox.SLIM(), DATA, k=5)


def visits(axes, height):
    points = []
    climb = search.Climb(axes, lambda point: points.append(point) or height(*point))
    climb.begin()
    climb.across(range(len(axes)))
    assert len(points) == len(set(points))
    return points


@pytest.mark.filterwarnings("ignore:The best")
def test_a_trial_fills_its_lists_as_the_tuned_model_does():
    train, test = ox.split(shaped_like(300, 200, 900))
    grid = {"lambda_l1": 1, "lambda_l2": 10}
    found = ox.tune(ox.SLIM(), train, validation=test, **grid)
    filled, unfilled = (
        ox.evaluate(model, train, test)["ndcg"]
        for model in (found.model, ox.SLIM(**grid, fill_popular=False).fit(train))
    )
    assert found.best_score == filled != unfilled


def test_the_best_trial_is_refitted_on_all_the_data(result):
    best = result.trials.loc[result.trials["ndcg"].idxmax()]
    assert (result.best_params, result.best_score) == (
        best[SEARCHED].to_dict(),
        best["ndcg"],
    )
    assert list(result.trials)[:14] == [*SEARCHED, *METRICS, "n_weights", "fit_seconds"]
    assert not result.trials["sampled"].any()
    direct = ox.SLIM(**result.best_params).fit(DATA)
    assert result.model.get_params() == direct.get_params()
    assert (result.model.weights_ != direct.weights_).nnz == 0
    assert result.model.recommend(items=[], k=1).indices[0] == direct.item_popularity_.argmax()


def test_a_trial_scores_what_a_cold_fit_does():
    train, test = ox.split(DATA, seed=0)
    for trial in ox.tune(ox.SLIM(tol=1e-7), DATA, k=5).trials.to_dict("records"):
        cold = ox.SLIM(tol=1e-7, **{name: trial[name] for name in SEARCHED}).fit(train)
        assert ox.evaluate(cold, train, test, k=5)["ndcg"] == pytest.approx(trial["ndcg"], abs=1e-4)


@pytest.mark.parametrize("model", [ox.SLIM(lambda_l2=1), ox.EASE(lambda_l2=1)])
def test_tuning_beats_a_small_penalty_on_unseen_data(model):
    train, test = ox.split(ox.Interactions(shaped_like(600, 400, 30_000)), seed=1)
    tuned = ox.tune(model, train, k=5).model
    assert type(tuned) is type(model) and not hasattr(model, "weights_")
    untuned = clone(model).fit(train)
    tuned_ndcg, untuned_ndcg = (ox.evaluate(m, train, test, k=5)["ndcg"] for m in (tuned, untuned))
    assert tuned_ndcg > 1.05 * untuned_ndcg


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("model_class", [ox.SLIM, ox.EASE])
def test_every_backend_tunes(backend, model_class):
    grid = {"lambda_l2": [3, 30]} | ({"lambda_l1": 0.5} if model_class is ox.SLIM else {})
    found, expected = (
        ox.tune(model_class(backend=name), clustered(60, 18), k=3, **grid)
        for name in (backend, "numpy")
    )
    assert found.model.backend_ == backend
    np.testing.assert_allclose(found.trials["ndcg"], expected.trials["ndcg"], atol=0.01)


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_the_ranges_follow_the_scale_of_the_values(result, scale):
    scaled = ox.tune(ox.SLIM(), DATA.matrix * scale, k=5)
    np.testing.assert_allclose(scaled.trials[PENALTIES], result.trials[PENALTIES] * scale**2)


def test_a_few_huge_counts_do_not_move_the_ranges():
    counts = DATA.matrix.copy()
    counts.data[0] = 1e6
    for name in PENALTIES:
        declared = declarations(ox.SLIM)[name]
        axes = (
            ranges.Axis.derived(name, data, declared) for data in (ox.Interactions(counts), DATA)
        )
        start, plain_start = (axis.values[axis.start] for axis in axes)
        assert plain_start <= start <= 3 * plain_start


def test_a_search_repeats_and_follows_its_seed(result):
    again, other = (ox.tune(ox.SLIM(), DATA, k=5, seed=seed) for seed in (0, 1))
    assert again.trials["ndcg"].tolist() == result.trials["ndcg"].tolist()
    assert other.trials["ndcg"][0] != result.trials["ndcg"][0]


def test_listed_values_are_all_tried_and_an_edge_is_pointed_out():
    with pytest.warns(ox.RecsysWarning, match="lambda_l2, 1, is on the edge.*largest") as caught:
        found = ox.tune(ox.SLIM(), DATA, k=5, metric="map", lambda_l1=1, lambda_l2=[1, 0.01])
    assert [warning.filename for warning in caught] == [__file__]
    assert found.best_score == found.trials["map"].max()
    with pytest.warns(ox.RecsysWarning, match="lambda_l1, 6, is on the edge.*smallest"):
        found = ox.tune(ox.SLIM(), DATA, k=5, lambda_l1=np.array([6, 9, 1e6]))
    assert set(found.trials["lambda_l1"]) == {6, 9, 1e6}


def test_each_point_of_a_grid_follows_its_neighbor():
    points = list(search.grid([ranges.Axis("", range(n), 0, 1) for n in (3, 4)]))
    assert len(points) == 12
    assert all(np.abs(np.subtract(a, b)).sum() == 1 for a, b in pairwise(points))


@pytest.mark.parametrize("summit", [(3, 8), (0, 12), (5, 2), (0, 0), (6, 16)])
def test_the_climb_finds_a_summit_in_few_trials(summit):
    axes = [ranges.Axis("", range(7), 3, -1), ranges.Axis("", range(17), 8, +1)]
    points = visits(axes, lambda a, b: 0.9 ** (abs(a - summit[0]) + abs(b - summit[1])))
    assert summit in points
    assert len(points) <= 8 + abs(summit[0] - 3) + abs(summit[1] - 8)


def test_the_climb_leaves_an_empty_w_behind_and_follows_a_ridge():
    axes = [ranges.Axis("", range(7), 3, -1), ranges.Axis("", range(17), 8, +1)]
    assert (0, 5) in visits(axes, lambda a, b: 0 if a > 0 else 0.9 ** abs(b - 5))

    def ridge(a, b):  # a step along either axis alone loses
        return 1 - 0.012 * (a + b - 11) ** 2 - 0.002 * (a - 1) ** 2

    assert ridge(3, 8) > max(ridge(2, 8), ridge(4, 8), ridge(3, 7), ridge(3, 9))
    assert max(ridge(*point) for point in visits(axes, ridge)) >= ridge(2, 9)


def test_trials_start_from_a_neighbor_and_so_make_fewer_updates(monkeypatch):
    solve, updates, runners = LocalRunner.solve, Counter(), set()

    def counting(runner, columns, parameters, start):
        solved = solve(runner, columns, parameters, start)
        updates[parameters.lambda_l2] += solved.n_updates.sum()
        runners.add(runner)
        return solved

    monkeypatch.setattr(LocalRunner, "solve", counting)
    monkeypatch.setattr(ox.SLIM, "fit", lambda model, *_, **__: model)  # the refit
    monkeypatch.setattr(ox.SLIM, "choices_", ox.Choices(), raising=False)
    with pytest.warns(ox.RecsysWarning, match="edge"):
        ox.tune(ox.SLIM(), DATA, k=5, lambda_l1=0, lambda_l2=[10, 10.001])
    assert len(runners) == 1
    assert updates[10] < updates[10.001] / 10


def test_ease_holds_one_dense_matrix_at_a_time(monkeypatch):
    solve, fitted = EaseFitter.solve, []

    def checking_solve(*arguments, **keywords):
        assert all(earlier() is None for earlier in fitted)
        solved = solve(*arguments, **keywords)
        fitted.append(weakref.ref(solved.weights))
        return solved

    monkeypatch.setattr(EaseFitter, "solve", checking_solve)
    table = ox.tune(ox.EASE(), DATA, k=5).trials
    assert len(table.drop_duplicates(SEARCHED[1:4])) + 1 <= len(fitted) <= len(table)


@pytest.mark.filterwarnings("ignore:The best")
def test_a_trial_that_cannot_be_fitted_is_skipped():
    twins, validation = (np.tile(part.matrix.toarray(), 2) for part in ox.split(DATA))
    with pytest.warns(ox.RecsysWarning, match="Skipped 1 of the trials.*lambda_l2=1e-09"):
        found = ox.tune(ox.EASE(), twins, lambda_l2=[1e-9, 300, 1e9], validation=validation)
    assert found.trials["lambda_l2"].tolist() == [1e9, 300]
    with pytest.raises(ox.InsufficientMemory):
        ox.tune(ox.EASE(memory_limit=1000), DATA)


@pytest.mark.filterwarnings("ignore:The best")
def test_validation_by_time_or_on_given_data():
    users, items = DATA.matrix.nonzero()
    times = 1_600_000_000 + np.random.default_rng(0).permutation(len(users))
    log = pd.DataFrame({"user": users, "item": items, "timestamp": times})
    train, test = ox.split(log, "last")
    expected = ox.evaluate(ox.EASE(lambda_l2=50).fit(train), train, test)["ndcg"]
    assert ox.tune(ox.EASE(), log, lambda_l2=50, validation="last").best_score == expected
    assert ox.tune(ox.EASE(), train, lambda_l2=50, validation=test).best_score == expected


def test_data_without_signal_is_pointed_out():
    train, validation = [[1, 1, 0], [1, 1, 0], [1, 0, 0]], [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    with pytest.warns(ox.RecsysWarning, match="arbitrary"):
        ox.tune(ox.SLIM(), train, k=1, validation=validation)


def test_progress_rises_to_one():
    reports = []
    ox.tune(ox.SLIM(), DATA, k=5, progress=reports.append)
    assert len(reports) > 5 and reports == sorted(reports) and reports[-1] == 1


@pytest.mark.parametrize(
    ("model", "arguments", "error"),
    [
        (ox.SLIM, {}, ox.InvalidConfig),
        (ox.SLIM(max_iter=0), {}, ox.InvalidConfig),
        (ox.SLIM(), {"metric": "auc"}, ox.InvalidConfig),
        (ox.SLIM(), {"k": 0}, ox.InvalidConfig),
        (ox.SLIM(), {"validation": "holdout"}, ox.InvalidConfig),
        (ox.SLIM(), {"validation": 0.2}, ox.InvalidConfig),
        (ox.SLIM(), {"lambda_l1": []}, ox.InvalidConfig),
        (ox.SLIM(), {"lambda_l2": [1, 0]}, ox.InvalidLambda),
        (ox.EASE(), {"lambda_l1": [1]}, ox.InvalidConfig),
        (ox.SLIM(), {"top_k": [1, 2]}, ox.InvalidConfig),
        (ox.SLIM(), {"user_normalization": [0, 9]}, ox.InvalidConfig),
        (ox.SLIM(), {"half_life": [1, 2]}, ox.InvalidData),
        (ox.SLIM(), {"validation_fraction": 20}, ox.InvalidConfig),
        (ox.SLIM(), {"validation": "last", "at": "2024-01-01"}, ox.InvalidConfig),
    ],
)
def test_bad_settings_are_refused(model, arguments, error):
    with pytest.raises(error):
        ox.tune(model, DATA, **arguments)


def test_the_plot_shows_every_trial(result, tmp_path):
    figure = result.plot(tmp_path / "search.PNG")
    assert (tmp_path / "search.PNG").read_bytes().startswith(b"\x89PNG")
    for panel, name in zip(figure.axes, SEARCHED, strict=True):
        drawn = {tuple(point) for line in panel.lines for point in line.get_xydata()}
        assert drawn == set(zip(result.trials[name], result.trials["ndcg"], strict=True))
    assert len(ox.tune(ox.EASE(), DATA, lambda_l2=5).plot().axes) == 1


def test_a_plot_that_cannot_be_made_says_why(result, tmp_path, monkeypatch):
    with pytest.raises(ox.InvalidConfig, match=r"\.png"):
        result.plot(tmp_path / "search.txt")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ox.InvalidConfig, match=r"oxicuda_py\[plot\]"):
        result.plot()


def dated_log():
    users, items = DATA.matrix.nonzero()
    days = np.random.default_rng(0).integers(100, size=len(users))
    dates = np.datetime64("2024-01-01") + days
    return pd.DataFrame({"user": users, "item": [f"i{item}" for item in items], "date": dates})


@pytest.mark.parametrize("allow_seen", [False, True])
@pytest.mark.parametrize("size", [{"at": "2024-03-15"}, {"validation_fraction": 0.1}])
def test_validation_from_a_moment_with_or_without_repeats(allow_seen, size):
    log = pd.concat([dated_log(), dated_log()[::9].assign(date=np.datetime64("2024-04-05"))])
    cut = {name.replace("validation", "test"): value for name, value in size.items()}
    train, test = ox.split(log, "time", keep_repeats=allow_seen, **cut)
    judging = {"allow_seen": allow_seen, "no_signal": "drop"}
    expected = ox.evaluate(ox.EASE(lambda_l2=50).fit(train), train, test, **judging)["ndcg"]
    found = ox.tune(ox.EASE(), log, lambda_l2=50, validation="time", **size, **judging)
    assert (found.best_score, found.fitted_on) == (expected, "train")


def test_the_users_own_validation_data_is_fitted_on_only_if_asked():
    log = dated_log()
    is_late = (log["date"] > "2024-03-20") | (log["item"] == "i33") | (log["user"] == 7)
    for include, fitted_on, rows in [
        (False, "train", log[~is_late]),
        (True, "train and validation", log),
    ]:
        options = {"validation": log[is_late], "include_validation": include}
        found = ox.tune(ox.SLIM(), log[~is_late], lambda_l1=1, lambda_l2=50, **options)
        expected = ox.SLIM(**found.best_params).fit(rows)
        assert found.fitted_on == fitted_on and fitted_on in repr(found)
        assert found.model.item_ids_.tolist() == expected.item_ids_.tolist()
        assert (found.model.weights_ != expected.weights_).nnz == 0


def test_what_the_user_set_or_listed_holds():
    model = ox.SLIM(user_normalization=0, rarity_shift=0.1, row_top_k=20)
    found = ox.tune(model, DATA, k=5, item_normalization=[0.1, 0.9])
    assert set(found.best_params) == {*PENALTIES, "item_normalization"}
    assert set(found.trials["item_normalization"]) == {0.1, 0.9}
    assert found.model.get_params() == model.get_params() | found.best_params
    listed = {"lambda_l1": 1, "lambda_l2": 9}
    exact = ox.tune(ox.SLIM(), DATA, k=5, **listed)
    assert (exact.best_params, len(exact.trials)) == (listed, 1)
    assert ox.SLIM(**exact.best_params).get_params() == exact.model.get_params()


@pytest.mark.filterwarnings("ignore:The best")
def test_a_parameter_that_is_set_to_its_default_holds_too(tmp_path):
    def searched(model):
        return set(ox.tune(model, dated_log(), k=5, validation="time").trials)

    held = {"half_life": None, "fade": None, "rarity_shift": 0, "popularity_blend": 0.0}
    ox.EASE(**held).fit(DATA).save(tmp_path / "model.npz")
    for model in (
        clone(ox.EASE(**held)),
        ox.EASE().set_params(**held),
        ox.load(tmp_path / "model.npz"),
    ):
        assert not searched(model) & held.keys()
    without_window = ox.tune(ox.SLIM(), dated_log(), k=5, order_window=[None])
    assert "fade" in without_window.trials and "reverse_weight" not in without_window.trials
    ox.EASE().fit(DATA).save(tmp_path / "model.npz")
    for model in (ox.EASE(**ox.EASE().get_params()), ox.load(tmp_path / "model.npz")):
        assert searched(model) >= held.keys()


@pytest.mark.filterwarnings("ignore:The best")
def test_a_large_model_gets_as_few_neighbors_as_lose_little(monkeypatch):
    train, validation = ox.split(shaped_like(2500, 1200, 60_000))
    assert ox.tune(ox.SLIM(), train, validation=validation).model.row_neighbors is None
    monkeypatch.setattr(stages, "FEW_WEIGHTS", 0)
    found = ox.tune(ox.SLIM(), train, validation=validation)
    exact = clone(found.model).set_params(row_neighbors=None).fit(train)
    scores = [ox.evaluate(each, train, validation)["ndcg"] for each in (found.model, exact)]
    assert scores[0] == pytest.approx(found.best_score, abs=2e-4) and scores[0] > 0.994 * scores[1]
    assert found.model.row_neighbors is not None
    assert found.trials["rough"].sum() > 10 and found.trials["row_neighbors"].isna().sum() == 1
    monkeypatch.setattr(trials, "SAMPLED_PAIRS", 3000)
    monkeypatch.setattr(trials, "SAMPLED_ITEMS", 200)
    large = ox.tune(ox.SLIM(), train, validation=validation)
    exact = clone(large.model).set_params(row_neighbors=None).fit(train)
    assert large.trials["row_neighbors"].notna().all()
    assert large.best_score > 0.995 * ox.evaluate(exact, train, validation)["ndcg"]
    for model in (ox.SLIM(row_neighbors=None), ox.SLIM(max_neighbors=50)):
        assert "row_neighbors" not in ox.tune(model, train, validation=validation).trials
    signed = train.matrix.copy()
    signed.data[0] = -1
    assert "row_neighbors" not in ox.tune(ox.SLIM(), signed[:800], lambda_l1=5).trials


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_time_is_searched_when_the_validation_is_by_time(kind):
    train, test = ox.split(drifting_log(), "time", test_fraction=0.05)
    timely = ox.tune(kind(), train, k=5)
    timeless = ox.tune(kind(), train, k=5, validation="random")
    assert "half_life" in timely.best_params and "half_life" not in timeless.trials
    with_time, without = (ox.evaluate(r.model, train, test, 5)["ndcg"] for r in (timely, timeless))
    assert with_time > 2 * without
    assert "half_life" in ox.tune(kind(), train, k=5, validation=test).best_params
    assert len(timely.plot().axes) >= 5


@pytest.mark.filterwarnings("ignore:The best")
def test_rows_without_times_are_validated_in_their_order_unless_they_were_sorted():
    log = dated_log().sample(frac=1, random_state=0).drop(columns="date")
    train, test = ox.split(log, "order", n_test=1)
    last_rows = log[log.duplicated("user") & ~log.duplicated("user", keep="last")]
    assert seen(test) == seen(ox.read_interactions(last_rows)) and train.matrix.nnz
    popularity = log["item"].map(log["item"].value_counts())
    for rows, method in [
        (log, "order"),
        (log.sort_values(["user", "item"]), "random"),
        (pd.concat(group for _, group in log.groupby("item", sort=False)), "random"),
        (log.iloc[popularity.argsort()], "random"),
        (DATA, "random"),
    ]:
        assert ox.tune(ox.EASE(), rows, k=5).validation == method
    assert ox.tune(ox.EASE(), log, k=5, validation="random").validation == "random"
    assert ox.tune(ox.EASE(), log, k=5, lambda_l2=9).validation == "order"


def test_a_large_search_samples_its_trials_and_fits_the_best_whole(monkeypatch):
    train, validation = ox.split(shaped_like(2500, 800, 60_000))
    whole = ox.tune(ox.SLIM(), train, validation=validation)
    monkeypatch.setattr(trials, "SAMPLED_PAIRS", 3000)
    monkeypatch.setattr(trials, "SAMPLED_ITEMS", 200)
    found = ox.tune(ox.SLIM(), train, validation=validation)
    sampled, confirmed = (found.trials[found.trials["sampled"] == mark] for mark in (True, False))
    assert len(sampled) > 10 and sampled["ndcg"].isna().all() and sampled["sample_score"].all()
    assert len(confirmed.drop_duplicates(SEARCHED[:4])) == 1
    assert found.best_score == confirmed["ndcg"].max() > 0.98 * whole.best_score
    assert ox.evaluate(found.model, train, validation)["ndcg"] == pytest.approx(
        found.best_score, abs=1e-3
    )
    assert found.plot().axes


def test_a_sample_is_ranked_as_its_items_would_be_as_candidates():
    train = shaped_like(600, 3000, 20_000)
    model = ox.SLIM(popularity_blend=50, backend="cpu").fit(train).item_model_
    pool = np.arange(0, 3000, 2, dtype=np.int32)
    sampled = model.recommend(train, 5, candidates=Eligible(pool))
    expected = model.recommend(train, 5, candidates=pool)
    np.testing.assert_array_equal(sampled.indices, expected.indices)
    np.testing.assert_array_equal(sampled.scores, expected.scores)


def test_a_search_for_a_very_large_model_makes_one_whole_fit(monkeypatch):
    train, validation = ox.split(shaped_like(2500, 800, 60_000))
    monkeypatch.setattr(trials, "SAMPLED_PAIRS", 3000)
    monkeypatch.setattr(trials, "SAMPLED_ITEMS", 200)
    monkeypatch.setattr(stages, "FEW_WEIGHTS", 0)
    fit, are_whole = Trainer.fit, []

    def noting(trainer, parameters, **options):
        are_whole.append(options.get("only") is None)
        return fit(trainer, parameters, **options)

    monkeypatch.setattr(Trainer, "fit", noting)
    found = ox.tune(ox.SLIM(), train, validation=validation)
    assert found.trials["sampled"].all() and sum(are_whole) == 1
    assert "sample" in found.plot().get_suptitle() and sum(are_whole) == 1
    expected = ox.evaluate(found.model, train, validation)
    found.model.set_params(rarity_shift=1)
    assert (found.best_score, found.evaluation.metrics) == (expected["ndcg"], expected)
    assert sum(are_whole) == 2

    # These need the whole W: listed hops, short rows, and a doubt that it will fit the memory.
    assert not ox.tune(ox.SLIM(), train, two_hops=[0, 1]).trials["sampled"].all()
    for module, name in ((stages, "HOP_WIDTH"), (trials, "_SAFE_BYTES_PER_WEIGHT")):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, 10**9)
            assert not ox.tune(ox.SLIM(), train, validation=validation).trials["sampled"].all()


@pytest.mark.filterwarnings("ignore:The best lambda_l2")  # The counts themselves rank so badly.
def test_uneven_counts_are_read_as_ones_where_that_ranks_better():
    users, items = shaped_like(400, 120, 8000).nonzero()
    plays = np.random.default_rng(0).pareto(0.7, len(users)).astype(int) + 1
    log = pd.DataFrame({"user": users, "item": items, "plays": plays})
    result = ox.tune(ox.EASE(), log)
    assert result.model.rule_.binary and result.choices.about("values")
    assert result.best_score == ox.tune(ox.EASE(), log.drop(columns="plays")).best_score
    for kept in (ox.read_interactions(log, rating_column="plays"), log.assign(plays=plays % 5 + 1)):
        assert not ox.tune(ox.EASE(), kept).model.rule_.binary
