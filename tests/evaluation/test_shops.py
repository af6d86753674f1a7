"""Next items, baskets and repeats: the metrics, the baselines, and what a search finds."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import oxicuda_py as ox
from oxicuda_py.evaluation import queries
from tests import logs

pytestmark = pytest.mark.filterwarnings("ignore:The best")

SHOP, SESSIONS = logs.shop(), logs.sessions()


def cut(log, share=0.8):
    is_early = log["timestamp"] < log["timestamp"].quantile(share)
    return log[is_early], log[~is_early]


def rank_of(item, model, history, k, allow_seen):
    """From one request. With a blend, no two items tie."""
    listed = model.recommend(items=history, k=k, allow_seen=allow_seen).items
    return listed.index(item) + 1 if item in listed else np.inf


def assert_metrics_of(ranks, result, k):
    """`ranks` has a user and a rank for each event."""
    users, ranks = np.transpose(ranks)
    gains = pd.Series(1 / np.log2(ranks + 1))
    expected = {"hit_rate": (ranks <= k).mean(), "mrr": (1 / ranks).mean(), "ndcg": gains.mean()}
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    assert_allclose(result.per_user["ndcg"], gains.groupby(users).mean())
    residuals = (gains - gains.mean()).groupby(users).sum()
    error = residuals.std() * np.sqrt(len(residuals)) / len(gains)
    margin = stats.t.ppf(0.975, len(residuals) - 1) * error
    assert result.intervals().loc["ndcg", "high"] == pytest.approx(gains.mean() + margin)


@pytest.mark.filterwarnings("ignore:Most of the")
@pytest.mark.parametrize("log", [logs.shop(50), logs.sessions(300)], ids=["shop", "sessions"])
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("allow_seen", [True, False])
def test_each_event_is_predicted_from_all_its_users_earlier_ones(
    monkeypatch, log, timed, allow_seen
):
    monkeypatch.setattr(queries, "EVENTS_PER_BLOCK", 500)
    train, test = (part if timed else part[["user", "item"]] for part in cut(log))
    test = test.assign(item=test["item"].replace(3, 999))  # one that the model does not know
    model = ox.SLIM(fade=1, repeat_weight=0.2, popularity_blend=0.5, lambda_l2=30).fit(train)
    before, ranks = logs.steps_of(train), []
    for user, later in logs.steps_of(test).items():
        steps = before.get(user, []) + later
        for at in range(max(len(steps) - len(later), 1), len(steps)):
            history = [[item for item in step if item in model.item_ids_] for step in steps[:at]]
            ranks += [(user, rank_of(item, model, history, 5, allow_seen)) for item in steps[at]]
    options = {"allow_seen": allow_seen, "no_signal": "keep", "details": True}
    result = ox.evaluate(model, train, test, 5, next_item=True, **options)
    assert (result.protocol, result.counts["pairs"]) == ("next item", len(ranks))
    assert_metrics_of(ranks, result, 5)


def baskets_as_users(log):
    return log.assign(user=log.groupby(["timestamp", "user"]).ngroup())


@pytest.mark.parametrize(
    ("log", "option"), [(logs.shop(60), "together"), (baskets_as_users(logs.shop(60)), "next_item")]
)
def test_each_item_of_a_basket_is_predicted_from_the_others(log, option):
    train, test = cut(log)
    model = ox.SLIM(popularity_blend=0.5, lambda_l2=30).fit(train)
    ranks = [
        (user, rank_of(item, model, list(set(basket) - {item}), 5, False))
        for user, baskets in logs.steps_of(test).items()
        for basket in baskets
        for item in basket * (len(basket) > 1)
    ]
    result = ox.evaluate(model, train, test, 5, no_signal="keep", baselines=True, **{option: True})
    assert result.protocol == "together" and result.strongest == "next"
    assert_metrics_of(ranks, result, 5)


def test_what_cannot_be_predicted_event_by_event_says_why():
    train, test = cut(SESSIONS)
    model = ox.SLIM().fit(train)
    with pytest.raises(ox.InvalidData, match="next_item needs the order"):
        ox.evaluate(ox.SLIM().fit(np.ones((3, 3))), np.eye(3), np.eye(3)[::-1], next_item=True)
    with pytest.raises(ox.InvalidData, match="No held-out event has another"):
        ox.evaluate(model, train, test.drop_duplicates("user")[1:], next_item=True)
    with pytest.warns(ox.RecsysWarning, match="sessions or baskets, pass next_item=True"):
        by_user = ox.evaluate(model, train, test, details=True, next_item=False)
    with pytest.raises(ox.InvalidData, match="judged 'by user' and the other 'next item'"):
        by_user.compare(ox.evaluate(model, train, test, details=True, next_item=True))
    with pytest.raises(ox.InvalidData, match=r"No held-out user has a history.*next_item=True"):
        ox.tune(model, baskets_as_users(SHOP), next_item=False)


@pytest.mark.parametrize("protocol", ["next_item", "together"])
def test_a_bot_costs_in_proportion_to_its_events(monkeypatch, protocol):
    model, blocks, n_read = ox.SLIM().fit(SESSIONS), queries.Queries.blocks, Counter()

    def counted(self):
        for histories in blocks(self):
            n_read[n_clicks] += len(histories.events)
            yield histories

    monkeypatch.setattr(queries.Queries, "blocks", counted)
    for n_clicks in (400, 4000):
        clicks = np.arange(n_clicks)
        seconds = clicks * (protocol == "next_item")
        bot = pd.DataFrame({"user": -1, "item": clicks % 120, "timestamp": 1_800_000_000 + seconds})
        ox.evaluate(model, SESSIONS, bot, allow_seen=True, **{protocol: True})
    assert 0 < n_read[4000] <= 11 * n_read[400]


def test_again_lists_a_users_own_items_and_then_best_sellers():
    rows = [("u", item) for item in "abbbcc"] + [(user, "d") for user in "vwx"] + [("v", "e")]
    train = pd.DataFrame(rows, columns=["user", "item"])
    for rank, item in enumerate("bcade", 1):
        test = pd.DataFrame({"user": ["u"], "item": [item]})
        mrr = ox.evaluate("again", train, test)["mrr"]
        assert mrr == pytest.approx(1 / rank) or (item in "bc" and mrr >= 0.5)


def test_next_is_at_least_what_most_often_followed_the_last_item():
    train, test = cut(SESSIONS)
    following = Counter(
        (a[0], b[0]) for own in logs.steps_of(train).values() for a, b in pairwise(own)
    )
    hits = [
        following[a[0], b[0]] > sorted(following[a[0], item] for item in range(120))[-4]
        for own in logs.steps_of(test).values()
        for a, b in pairwise(own)
    ]
    found = ox.evaluate("next", train, test, 3, next_item=True, allow_seen=True)["hit_rate"]
    assert 0.6 < np.mean(hits) <= found < 0.85  # A fifth of the steps are at random.


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_a_model_with_repeats_is_tuned_and_judged_for_them_with_no_further_flag(kind):
    train, test = cut(SHOP)
    found = ox.tune(kind(repeats=True), train, k=5)
    assert found.validation == "time" and found.best_params["repeat_weight"] > 0
    result = ox.evaluate(found.model, train, test, 5, baselines=True)
    assert list(result.baselines) == ["popular", "recent", "again", "next"]
    assert result.strongest == "again" and "strongest baseline, 'again'" in result.verdict()
    assert result.baselines["again"].metrics == ox.evaluate("again", train, test, 5)
    # Little but repeats can be predicted here, so the model can only match that rule.
    assert result.compare(result.baselines["again"]).loc["ndcg", "high"] > 0

    is_repeat = test.set_index(["user", "item"]).index.isin(train.set_index(["user", "item"]).index)
    for name, part in {"repeats": test[is_repeat], "new items": test[~is_repeat]}.items():
        alone = ox.evaluate(found.model, train, part, 5)
        assert result.parts[name].metrics["ndcg"] == pytest.approx(alone["ndcg"])


def test_a_search_finds_the_order_of_sessions():
    train, test = cut(SESSIONS)
    found = ox.tune(ox.SLIM(), train, k=3, next_item=True)
    assert found.best_params["fade"] >= 1 and found.best_params["order_window"]
    result = ox.evaluate(found.model, train, test, 3, next_item=True, baselines=True)
    assert result.strongest == "next"
    assert result.metrics["ndcg"] > 0.95 * result.baselines["next"].metrics["ndcg"]
    with pytest.raises(ox.InvalidData, match="a vector has no order"):
        found.model.recommend(np.eye(120)[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_search_is_not_fooled_by_rows_in_no_order(seed):
    log = SESSIONS[["user", "item"]].drop_duplicates().sample(frac=1, random_state=seed)
    found = ox.tune(ox.SLIM(), log, k=5)
    assert found.trials["fade"].notna().any()
    assert (found.model.fade, found.model.order_window) == (None, None)
    assert "fade" not in ox.tune(ox.SLIM(), log.sort_values("item"), validation="order").trials


def test_a_test_on_the_period_of_the_tuning_is_refused(tmp_path):
    train, test = cut(SHOP)
    ox.tune(ox.EASE(repeats=True), SHOP, lambda_l2=[10, 100]).model.save(tmp_path / "model.npz")
    with pytest.raises(ox.InvalidData, match="tuned on events up to 2024"):
        ox.evaluate(ox.load(tmp_path / "model.npz").fit(train), train, test)


def test_a_test_that_the_fit_or_the_histories_have_seen_is_refused():
    (train, test), model = cut(SHOP), ox.SLIM(repeats=True).fit(SHOP)
    with pytest.raises(ox.InvalidData, match="fitted on events up to 2024"):
        ox.evaluate(model, train, test)
    with pytest.raises(ox.InvalidData, match="test events are in the training data too"):
        ox.evaluate(model, SHOP, test)


def test_baskets_have_the_same_baselines_in_any_order_of_rows_and_as_a_matrix():
    train, test = ox.split(ox.read_interactions(SESSIONS[["user", "item"]]), "random", n_test=2)
    model, rows = ox.SLIM().fit(train), train.to_frame()[["user", "item"]]
    matrix = ox.Interactions(train.matrix, train.user_ids, train.item_ids)
    found = [
        ox.evaluate(model, rows, test, together=True, baselines=each).baselines["next"].metrics
        for each in (rows.sample(frac=1, random_state=0), rows, matrix)
    ]
    assert found[0] == found[1] == found[2]
