"""What each release promised still holds: its model files and its checkpoints."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from tests.released.freeze import (
    CHECKPOINTED,
    COMMANDS,
    MODELS,
    lists_of,
    log,
    results_of,
    write_shop,
)

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/checkpoint"))

SAVED_MODELS = [path for each in RELEASES for name in MODELS for path in each.glob(f"{name}.npz")]
SAVED_SHOPS = [path for each in RELEASES for name in COMMANDS for path in each.glob(f"{name}.npz")]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=SAVED_MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def saved(request):
    """A release, and the name of a model that it saved."""
    return request.param.parent, request.param.stem


def test_a_saved_model_gives_the_results_that_it_gave(saved, tmp_path):
    release, name = saved
    kind, parameters, rule = MODELS[name]
    ox.load(release / f"{name}.npz").save(tmp_path / "again.npz")
    for model in map(ox.load, (release / f"{name}.npz", tmp_path / "again.npz")):
        assert type(model) is kind
        assert model.get_params() == kind(backend="cpu", **parameters).get_params()
        assert model.rule_ == ox.read_interactions(log(), **rule).rule
        with np.load(release / f"{name}.results.npz") as expected:
            found, has_signal = results_of(model), expected["scores"] != 0
            for part in ("weights", "scores", "popular"):
                assert_array_equal(found[part], expected[part], strict=True, err_msg=part)
            assert_array_equal(found["indices"][has_signal], expected["indices"][has_signal])
            # Only a blend gives a new user scores. Without one, popularity fills the list.
            filled = expected["new_user" if model.popularity_blend else "popular"]
            assert_array_equal(found["new_user"], filled, strict=True)


@pytest.mark.parametrize("path", SAVED_SHOPS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_reads_its_export_and_serves_as_it_did(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shop()
    ox.load(path).save("again.npz")
    expected = pd.read_csv(path.with_suffix(".lists.csv.gz"), dtype={"item": str})
    for found in map(lists_of, (path, "again.npz")):
        assert_array_equal(found["score"], expected["score"])
        has_signal = expected["score"] != 0
        pd.testing.assert_frame_equal(found[has_signal], expected[has_signal])


@pytest.mark.parametrize("path", SAVED_SHOPS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_is_refitted_by_its_own_recipe(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shop()
    old, new = ox.load(path), ox.refit(path, "orders.csv")
    assert new.refitted_["events"] == new.refitted_["events_before"]
    assert_array_equal(new.item_ids_, old.item_ids_)
    assert_array_equal(new.item_popularity_, old.item_popularity_)
    # Another processor may round otherwise, and stop elsewhere within `tol`.
    assert abs(new.weights_ - old.weights_).max() < 5e-3


def test_a_half_finished_checkpoint_resumes(release, tmp_path):
    folder = shutil.copytree(release / "checkpoint", tmp_path / "checkpoint")
    saved = np.concatenate([np.load(path)["columns"] for path in folder.glob("columns-*.npz")])
    with np.load(release / "checkpoint.results.npz") as results:
        expected = results["weights"]
    assert 0 < len(saved) < len(expected)
    for _ in range(2):  # the second time, from the old files and the new together
        fractions = []
        model = ox.SLIM(**CHECKPOINTED).fit(log(), checkpoint=folder, progress=fractions.append)
        assert fractions[0] > 0
        assert_array_equal(model.weights_.toarray()[:, saved], expected[:, saved])
        assert_allclose(model.weights_.toarray(), expected, atol=5e-4)
