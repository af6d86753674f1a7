from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from oxicuda_py.models.damage import signs_of_damage
from oxicuda_py.models.fitter import Solved
from oxicuda_py.models.loading import fitter_class
from oxicuda_py.models.recommender import with_tuning
from oxicuda_py.serving.popularity import item_popularity
from tests.logs import DAY, catalogue, shop
from tests.released.freeze import log as released_log

LOG, TABLE = shop(), catalogue()
END = LOG["timestamp"].max()
TODAY = pd.concat([LOG[LOG["item"] != 79], LOG[:30].assign(item=200, timestamp=END + DAY)])
MISDATED = pd.concat([LOG, LOG[:1].assign(timestamp=END + 3650 * DAY)])


def exported(log, path):
    """With names that no reader could guess, and a row that must be skipped."""
    rows = log.merge(pd.DataFrame({"item": range(201), "title": [f"n{n}" for n in range(201)]}))
    rows.rename(columns={"user": "who", "item": "what"}).to_csv(path, index=False)
    path.write_text(f"{path.read_text()},1,{END},x\n")
    return path


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_a_refit_is_the_same_fit_on_the_new_log(kind, tmp_path):
    options = {"user_column": "who", "item_column": "what", "skip_missing": True, "binary": True}
    options |= {"min_user_count": 6, "feature_columns": ["title"]}
    old, new = (
        kind(lambda_l2=40, half_life=9, fade=0.5, repeats=True).fit(
            ox.read_interactions(exported(log, tmp_path / name), **options), item_features=TABLE
        )
        for log, name in ((LOG, "old.csv"), (TODAY, "new.csv"))
    )
    with_tuning(old, {}, {"metric": "map"})
    old.save(tmp_path / "model.npz")
    for source in (old, tmp_path / "model.npz"):
        found = ox.refit(source, tmp_path / "new.csv")
        assert found.get_params() == new.get_params() and found.rule_ == new.rule_
        assert found.item_model_.tuning == {"metric": "map"}
        assert found.item_model_.reading == new.item_model_.reading
        pd.testing.assert_frame_equal(found.similar_items(), new.similar_items(), check_exact=True)
    assert "200" not in old.item_ids_


def test_it_reports_what_changed():
    old = ox.SLIM(lambda_l2=40).fit(LOG)
    new = ox.refit(old, TODAY)
    before, after = (each.recommend(TODAY).items for each in (old, new))
    moved = np.mean([len(set(now) - set(then)) for then, now in zip(before, after, strict=True)])
    assert moved > 0 and ox.refit(old, ox.read_interactions(LOG)).refitted_["moved"] == 0
    assert new.refitted_ == {
        "events": len(TODAY),
        "events_before": len(LOG),
        "new_items": [200],
        "vanished_items": [79],
        "moved": pytest.approx(moved / 10),
    }


def test_a_new_table_replaces_the_old():
    old = ox.SLIM().fit(LOG, item_features=TABLE)
    new = ox.refit(old, LOG, item_features=TABLE[:82].assign(in_stock=TABLE["item"] > 70))
    assert len(new.item_ids_) == 82
    assert set(new.recommend(items=[1], k=82, available="in_stock").items) == set(range(71, 82))


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG[::2], f"has {len(LOG[::2]):,} events where the model's had {len(LOG):,}"),
        (LOG[LOG["timestamp"] < END], "ends at .* before the model's did"),
        (LOG[["user", "item"]], "has no times"),
        (LOG.assign(user=0), "has 80 entries where the model's had"),
        (LOG.assign(user=range(len(LOG))), "No user of the log has two items"),
        (LOG.assign(item="0" + LOG["item"].astype(str)), "lacks 80 of the model's items"),
        (LOG[(LOG["timestamp"] - END) // DAY // 7 != -9], "lacks 7 of the model's days"),
        (
            pd.concat([LOG, *(LOG[:99].assign(timestamp=END + n * DAY) for n in (1, 25))]),
            "no event between",
        ),
        (MISDATED, "jumps far beyond .* for its last 1 events"),
    ],
)
@pytest.mark.filterwarnings("ignore:Every weight is zero")
def test_a_broken_export_is_refused_unless_forced(log, message):
    old = ox.SLIM().fit(LOG)
    with pytest.raises(ox.InvalidData, match=f"{message}.*force=True"):
        ox.refit(old, log)
    assert ox.refit(old, log, force=True).refitted_["events"] == len(log)


def test_a_gap_that_was_let_through_once_is_not_refused_again():
    forced = ox.refit(ox.SLIM().fit(LOG), MISDATED, force=True)
    assert ox.refit(forced, MISDATED).refitted_["moved"] == 0


def test_a_table_that_was_cut_short_is_refused():
    with pytest.raises(ox.InvalidData, match=f"describes 20 items where .* had {len(TABLE)}"):
        ox.refit(ox.SLIM().fit(LOG, item_features=TABLE), LOG, item_features=TABLE[:20])


def test_data_that_was_read_with_the_returns_that_the_model_skips_is_refused():
    log = LOG.assign(rating=np.where(np.arange(len(LOG)) % 50, 1, -1))
    old = ox.SLIM().fit(ox.read_interactions(log, skip_returns=True, binary=True))
    with_returns = ox.read_interactions(log)
    with pytest.raises(ox.InvalidData, match="skip_returns=True"):
        ox.refit(old, with_returns)
    assert ox.refit(old, ox.read_interactions(log, skip_returns=True)).refitted_["moved"] == 0


def test_a_file_of_an_earlier_release_is_refitted_and_guarded():
    path, log = Path(__file__).parents[1] / "released/0.2.0/slim.npz", released_log()
    assert ox.refit(path, log).refitted_["events_before"] is None
    with pytest.raises(ox.InvalidData, match="entries where the model's had"):
        ox.refit(path, log[::3])


def test_an_export_of_the_last_months_may_drop_its_oldest_days():
    assert ox.refit(
        ox.SLIM().fit(LOG), TODAY[TODAY["timestamp"] > END - 190 * DAY]
    ).converged_.all()


@pytest.mark.parametrize("renew", [ox.refit, lambda path, log: ox.load(path).update(log)])
@pytest.mark.parametrize("newer_ends_first", [True, False])
def test_of_two_runs_at_once_the_newer_model_stays(tmp_path, renew, newer_ends_first):
    ox.EASE(half_life=9).fit(LOG).save(path := tmp_path / "model.npz")
    days = [LOG[:30].assign(timestamp=END + n * DAY) for n in (1, 2)]
    older, newer = (renew(path, pd.concat([LOG, *days[:n]])) for n in (1, 2))
    if newer_ends_first:
        newer.save(path)
        with pytest.raises(ox.InvalidData, match="Another run has replaced"):
            older.save(path)
    else:
        older.save(path)
        newer.save(path)
    np.testing.assert_array_equal(ox.load(path).predict(items=[1]), newer.predict(items=[1]))


@pytest.mark.parametrize(
    ("other", "reading"),
    [
        (ox.EASE(lambda_l2=7), {}),
        (ox.SLIM(), {}),
        (ox.EASE(), {"binary": True}),
        (ox.EASE(), {"min_item_count": 20}),
    ],
)
def test_a_slow_refit_does_not_undo_new_settings(tmp_path, other, reading):
    ox.EASE().fit(LOG).save(path := tmp_path / "model.npz")
    slow = ox.refit(path, TODAY)
    other.fit(ox.read_interactions(LOG, **reading)).save(path)
    with pytest.raises(ox.InvalidData, match="Another run has replaced"):
        slow.save(path)
    slow.save(tmp_path / "beside.npz")
    assert 200 not in ox.load(path).item_ids_


def profile_of(data):
    """All that a model keeps of its log, with no time spent on weights."""
    none = sp.csr_array((data.shape[1],) * 2, dtype=np.float32)
    fitter = fitter_class(ox.EASE())(ox.EASE(), data)
    return fitter.item_model(Solved(none, item_popularity(data.matrix), {})).contents


def test_no_night_of_a_real_shop_is_refused(data_folder):
    """It was closed on Saturdays, over Easter, and for eleven days at Christmas."""
    log = ox.read_interactions(data_folder / "online-retail")
    first, last = (time.astype("M8[D]") for time in (log.times.min(), log.times.max()))
    assert last - first > 365
    old = profile_of(log.select(end=first + 1))
    for midnight in np.arange(first + 2, last + 2):
        tonight = log.select(end=midnight)
        assert list(signs_of_damage(old, tonight)) == [], midnight
        old = profile_of(tonight)
