"""A search stays on the device, and finds what ranking on the host finds."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import oxicuda_py as ox
from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.metrics.lists import summed
from oxicuda_py.models import device_trials, ease_fitter, slim_fitter
from oxicuda_py.models.fitter import HostTrial
from oxicuda_py.tuning import trials
from tests.cuda.cases import interactions
from tests.emulator.array import memory, meter
from tests.slim_checks import each_solver

pytestmark = pytest.mark.filterwarnings("ignore:The best")

GRID = {
    "lambda_l1": 0.5,
    "lambda_l2": [30, 300],
    "user_normalization": [0, 0.5],
    "rarity_shift": [0, 0.2],
}


@pytest.fixture(autouse=True)
def without_refit(monkeypatch):
    monkeypatch.setattr(ox.SLIM, "fit", lambda model, *_, **__: model)


def searched(x, solver="auto", **options):
    return ox.tune(ox.SLIM(backend="cuda", solver=solver), x, k=5, **options)


def assert_same_search(found, expected):
    tables = (each.trials.drop(columns="fit_seconds") for each in (found, expected))
    assert_frame_equal(*tables, check_exact=True)
    assert (found.best_params, found.best_score) == (expected.best_params, expected.best_score)


def test_the_sum_of_a_metric_is_exact():
    values = np.random.default_rng(0).random(1000) ** 9
    assert summed(values) == sum(map(Fraction, values))


@pytest.mark.parametrize("sampled", [False, True])
def test_the_trials_are_those_of_a_search_whose_weights_go_to_the_host(cuda, monkeypatch, sampled):
    x, options = interactions("ratings", 40, 15, density=0.4), GRID
    if sampled:
        options = {"lambda_l1": 0.5, "user_normalization": 0, "item_normalization": 0}
        monkeypatch.setattr(trials, "SAMPLED_PAIRS", 1)
        monkeypatch.setattr(trials, "SAMPLED_ITEMS", 5)
    with monkeypatch.context() as patch:
        patch.delattr(HostTrial, "measure")
        found = searched(x, **options)
    assert found.trials["sampled"].any() == sampled
    monkeypatch.setattr(slim_fitter, "_SHARE_OF_ONE_FIT", 0)
    monkeypatch.delattr(device_trials.DeviceTrial, "measure")
    assert_same_search(found, searched(x, **options))


def test_the_same_holds_for_ease(cuda, monkeypatch):
    x, grid = interactions("ratings", 40, 15, density=0.4), GRID | {"lambda_l1": None}
    with monkeypatch.context() as patch:
        patch.delattr(HostTrial, "measure")
        found = ox.tune(ox.EASE(backend="cuda"), x, k=5, **grid)
    monkeypatch.setattr(ease_fitter, "exam_bytes", lambda _: 2**60)
    monkeypatch.delattr(device_trials.DeviceTrial, "measure")
    assert_same_search(found, ox.tune(ox.EASE(backend="cuda"), x, k=5, **grid))


@pytest.mark.emulator
def test_a_further_trial_of_ease_moves_next_to_nothing(emulated_cuda):
    x, crossed = interactions("ratings", 20, 200, density=0.02), []
    options = GRID | {"lambda_l1": None, "progress": lambda _: crossed.append(meter.crossed)}
    ox.tune(ox.EASE(backend="cuda"), x, k=5, **options)
    assert max(np.diff(crossed[:8])) < 4 * 200


@pytest.mark.emulator
@each_solver
def test_a_further_trial_moves_nothing_for_each_item_or_user(emulated_cuda, solver):
    x, crossed = interactions("ratings", 30, 600, density=0.004), []
    open_backend(None, 1)
    searched(x, solver, **GRID, progress=lambda _: crossed.append(meter.crossed))
    further = [after - before for before, after in pairwise(crossed)]
    assert len(further) == 7
    assert max(further) < 600 + 4 * x.nnz  # a new weighting takes a sample of the values


@pytest.mark.emulator
@pytest.mark.parametrize("limit", [60_000, 200_000])
def test_a_search_keeps_within_its_memory_limit(emulated_cuda, limit):
    x = interactions("ratings", 50, 24, density=0.5)
    open_backend(None, 1)
    before = memory.peak = memory.used
    ox.tune(ox.SLIM(backend="cuda", memory_limit=limit), x, k=5, **GRID | {"lambda_l2": [300, 999]})
    assert memory.peak - before <= limit
