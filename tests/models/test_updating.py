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
    return model.predict(items=[])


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


def test_rows_that_begin_on_the_last_day_are_ambiguous():
    log = timed_log(DAY)
    with pytest.warns(ox.RecsysWarning, match="rows='latest' or rows='new'"):
        fitted(log[:1000]).update(log[1000:])


def test_new_rows_may_be_late():
    log = timed_log(1)
    model = fitted(log[1::2]).update(log[::2], rows="new")
    assert_allclose(shares(model), shares(fitted(log)), rtol=1e-5)


@pytest.mark.parametrize("n_strays", [1, 3, 15])
def test_stray_dates_get_a_warning_and_can_be_removed(n_strays):
    log = timed_log(1)
    strays = pd.DataFrame({"user": range(n_strays), "item": 4, "timestamp": 2**31 - 1})
    with pytest.warns(ox.RecsysWarning, match=f"Only {n_strays} of .* 2038"):
        model = fitted(pd.concat([log, strays]))
    assert_allclose(shares(model.update(log, rows="whole")), shares(fitted(log)), rtol=1e-6)
    with pytest.warns(ox.RecsysWarning, match="2038"):
        model.update(strays)


def test_an_update_says_what_it_skipped():
    log = timed_log(1)
    day = log[1900:].copy()
    day.loc[day.index[:5], "item"] = [90, 90, 91, 91, 91]
    report = fitted(log[:1900]).update(day).updated_
    assert (report["events"], report["skipped_events"], report["skipped_items"]) == (95, 5, 2)
