"""What each release promised still holds: its surface, its model files and its checkpoints."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from tests.released import surface
from tests.released.freeze import CHECKPOINTED, MODELS, log, results_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))

SAVED_MODELS = [path for each in RELEASES for name in MODELS for path in each.glob(f"{name}.npz")]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=SAVED_MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def saved(request):
    """A release, and the name of a model that it saved."""
    return request.param.parent, request.param.stem


def keeps(name, promise, today):
    """What was required may become optional, and what was given once may repeat."""
    if name.endswith(" requires"):
        return set(today) <= set(promise)
    if name.endswith(" arguments"):
        return len(today) == len(promise) and all(
            new[1] in (old[1], -1) and new[2] <= old[2]
            for old, new in zip(promise, today, strict=True)
        )
    if isinstance(promise, list) and promise[1] == repr(inspect.Parameter.empty):
        return today[1] == promise[1]  # It is **keywords, whose place means nothing.
    if isinstance(promise, list) and promise[1] is None:
        return today[0] == promise[0]
    if isinstance(promise, dict) and today == promise | {"default": [promise["default"]]}:
        return True
    return today == promise


def test_the_surface_has_only_grown(release):
    released = json.loads((release / "surface.json").read_text())
    today = json.loads(json.dumps(surface.describe()))
    assert len(released) > 500
    changed = {
        name: (promise, today.get(name))
        for name, promise in released.items()
        if name not in today or not keeps(name, promise, today[name])
    }
    assert not changed


def test_a_saved_model_gives_the_results_that_it_gave(saved, tmp_path):
    release, name = saved
    kind, parameters, rule = MODELS[name]
    ox.load(release / f"{name}.npz").save(tmp_path / "again.npz")
    for model in map(ox.load, (release / f"{name}.npz", tmp_path / "again.npz")):
        assert type(model) is kind
        assert model.get_params() == kind(backend="cpu", **parameters).get_params()
        assert model.rule_ == ox.read_interactions(log(), **rule).rule
        with np.load(release / f"{name}.results.npz") as expected:
            for part, found in results_of(model).items():
                assert_array_equal(found, expected[part], strict=True, err_msg=part)


def test_the_same_program_fits_the_same_model(saved):
    release, name = saved
    kind, parameters, rule = MODELS[name]
    found = results_of(kind(backend="cpu", **parameters).fit(ox.read_interactions(log(), **rule)))
    with np.load(release / f"{name}.results.npz") as expected:
        # Another processor may round otherwise, and stop elsewhere within `tol`.
        assert_allclose(found["weights"], expected["weights"], atol=5e-4)
        assert_array_equal(found["new_user"], expected["new_user"])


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
