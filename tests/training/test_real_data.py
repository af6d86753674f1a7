import pytest

import oxicuda_py as ox
from tests.slim_checks import WEAK_PENALTIES, assert_optimal, objective_of

LENSKIT_GOWALLA_OBJECTIVE = 325_825.15


def test_movietweetings_converges_with_either_solver_to_one_objective(data_folder):
    X = ox.read_interactions(data_folder / "movietweetings" / "ratings.dat").matrix
    gram, residual = (
        ox.SLIM(**WEAK_PENALTIES, solver=solver).fit(X) for solver in ("gram", "residual")
    )
    for model in (gram, residual):
        assert_optimal(model, X, range(0, X.shape[1], 53))
    assert objective_of(residual, X) == pytest.approx(objective_of(gram, X), rel=1e-5)


def test_gowalla_reaches_the_objective_of_lenskit_within_1_gb(data_folder):
    X = ox.read_interactions(data_folder / "gowalla" / "train.txt", binary=True).matrix
    model = ox.SLIM(lambda_l1=1, lambda_l2=10, memory_limit="1GB").fit(X)
    assert_optimal(model, X, range(0, X.shape[1], 409))
    assert objective_of(model, X) <= LENSKIT_GOWALLA_OBJECTIVE
