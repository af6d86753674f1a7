"""Updates in pieces agree with one count of the whole log, and say what they did."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import oxicuda_py as ox
from tests.logs import DAY


def timed_log(period, n_events=2000):
    random = np.random.default_rng(0)
    times = 1_700_000_000 + np.sort(random.integers(0, 30 * DAY, n_events))
    ids = {"user": random.integers(0, 200, n_events), "item": random.integers(0, 12, n_events)}
    return pd.DataFrame(ids | {"timestamp": times // period * period})


def fitted(log):
    return ox.EASE(half_life="3d", popularity_blend=1).fit(log)


def shares(model):
    return (blend := model.predict(items=[])) / blend.sum()


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    st.sampled_from([1, 3600, DAY]),
    st.sets(st.integers(501, 1999), max_size=5),
    st.sampled_from([("auto", 200), ("latest", 200), ("new", 0)]),
)
def test_updates_in_pieces_agree_with_the_whole_log(tmp_path_factory, period, cuts, how):
    log, (rows, overlap), start = timed_log(period), how, 500
    model, path = fitted(log[:start]), tmp_path_factory.mktemp("models") / "model.npz"
    for stop in [*sorted(cuts), len(log)]:
        model.update(log[start - overlap : stop], rows=rows).save(path)
        assert model.updated_["events"] == stop - start
        model, start = ox.load(path), stop
    assert_allclose(shares(model), shares(fitted(log)), rtol=1e-5)


@pytest.mark.parametrize(
    ("period", "seen", "given"),
    [
        (DAY, np.s_[:1000], np.s_[1000:]),
        (1, np.s_[1::2], np.s_[1000::2]),
        (1, np.s_[:], np.s_[50:90]),
    ],
    ids=["the rest of the last day", "another till", "an old file"],
)
def test_rows_that_may_have_been_counted_or_not_are_asked_about(period, seen, given):
    log = timed_log(period)
    model = fitted(log[seen])
    with pytest.raises(ox.InvalidData, match=r"rows='new'.*rows='latest'"):
        model.update(log[given])
    assert model.update(log[given], rows="new").updated_["events"] == len(log[given])


def test_new_rows_may_be_late():
    log = timed_log(1)
    model = fitted(log[1::2]).update(log[::2], rows="new")
    assert_allclose(shares(model), shares(fitted(log)), rtol=1e-5)


@pytest.mark.parametrize("n_strays", [1, 3, 15])
@pytest.mark.parametrize("moment", [1_700_000_000 + 90 * DAY, 2**31 - 1])
def test_stray_dates_move_neither_the_trend_nor_what_is_active(n_strays, moment):
    log = timed_log(1)
    strays = pd.DataFrame({"user": range(n_strays), "item": 4, "timestamp": moment})
    whole, expected = pd.concat([log, strays]), shares(fitted(log))
    model = fitted(whole)
    assert model.choices_.about("stray times").startswith(
        f"{n_strays} events long after 2023-12-14"
    )
    assert_allclose(shares(model), expected, rtol=1e-6)
    assert len(model.recommend(items=[], k=12, active_within="7d").items) == 12
    assert_allclose(shares(fitted(log[:1500]).update(whole)), expected, rtol=1e-5)
    with pytest.raises(ox.InvalidData, match="Mend their dates"):
        model.update(strays)


def test_an_update_says_what_it_skipped():
    log = timed_log(1)
    day = log[1900:].copy()
    day.loc[day.index[:5], "item"] = [90, 90, 91, 91, 91]
    report = fitted(log[:1900]).update(day).updated_
    assert (report["events"], report["skipped_events"], report["skipped_items"]) == (95, 5, 2)
