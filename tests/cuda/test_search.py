"""A search fits and ranks on the device, and finds what one on the host finds."""

from itertools import pairwise

import numpy as np
import pytest

import oxicuda_py as ox
from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.models.slim import SlimFitter
from oxicuda_py.serving.weights import DeviceWeights
from tests import logs
from tests.cuda.cases import interactions
from tests.emulator.array import memory, meter
from tests.slim_checks import each_solver

pytestmark = pytest.mark.filterwarnings("ignore:The best")

GRID = {"lambda_l2": [30, 300], "user_normalization": [0, 0.5], "rarity_shift": [0, 0.2]}


@pytest.mark.parametrize(
    ("kind", "held"), [(ox.SLIM, {"lambda_l1": 0.5, "tol": 1e-6}), (ox.EASE, {})]
)
def test_the_trials_score_as_the_references_do(cuda, kind, held):
    x = interactions("fractions", 40, 15, density=0.4)
    found, expected = (
        ox.tune(kind(backend=backend, **held), x, k=5, **GRID) for backend in ("cuda", "numpy")
    )
    assert expected.trials["ndcg"].nunique() > 1
    np.testing.assert_allclose(found.trials["ndcg"], expected.trials["ndcg"], rtol=1e-6)
    assert found.best_params == expected.best_params


def test_a_trial_is_ranked_where_it_was_solved_as_it_is_on_the_host(cuda):
    data = ox.read_interactions(logs.shop(n_users=40, n_items=20))
    fitter = SlimFitter(ox.SLIM(backend="cuda", repeats=True), data)
    solved = fitter.solve(fitter.parameters(), may_stay=True)
    scoring = {"rarity_shift": 0.2, "half_life": 9, "popularity_blend": 2, "repeat_weight": 0.1}
    changes = [{}, *({name: value} for name, value in scoring.items()), scoring]
    found = [fitter.item_model(solved, each).recommend(data, 6) for each in changes]
    assert isinstance(solved.weights, DeviceWeights) and "stored" not in vars(solved.weights)
    changes.append(scoring | {"two_hops": 1})
    found.append(fitter.item_model(solved, changes[-1]).recommend(data, 6))
    downloaded = solved._replace(weights=solved.weights.matrix)
    for lists, each in zip(found, changes, strict=True):
        expected = fitter.item_model(downloaded, each | {"backend": "cpu"}).recommend(data, 6)
        np.testing.assert_array_equal(lists.indices, expected.indices)
        np.testing.assert_array_equal(lists.scores, expected.scores)


@pytest.mark.emulator
@each_solver
def test_x_is_not_sent_again_for_a_further_trial(emulated_cuda, solver):
    x, sent = interactions("fractions", 400, 8, density=0.9), []
    held_out = x.copy()
    held_out.data[held_out.indptr[3] :] = 0
    held_out.eliminate_zeros()
    open_backend(None, 1)
    model = ox.SLIM(backend="cuda", solver=solver, lambda_l1=0.5)
    options = {"allow_seen": True, "progress": lambda _: sent.append(meter.uploaded)}
    ox.tune(model, x, validation=held_out, k=5, **GRID, **options)
    further = [after - before for before, after in pairwise(sent[:8])]
    assert len(further) == 7
    user_weights = 4 * x.shape[0]  # They go up once for each new weighting, of which there is one.
    assert max(further) - user_weights <= sorted(further)[-2] < x.indices.nbytes / 4


@pytest.mark.emulator
@pytest.mark.parametrize("limit", [60_000, 200_000])
def test_a_search_keeps_within_its_memory_limit(emulated_cuda, limit):
    x = interactions("ratings", 50, 24, density=0.5)
    open_backend(None, 1)
    before = memory.peak = memory.used
    model = ox.SLIM(backend="cuda", lambda_l1=0.5, memory_limit=limit)
    ox.tune(model, x, k=5, **GRID | {"lambda_l2": [300, 999]})
    assert memory.peak - before <= limit
