"""The results that others published on public data, through the public API."""

import pytest

import oxicuda_py as ox

BARS_RECALL, BARS_NDCG = 0.1699, 0.1382

# The reference and the emulator are too slow for data of this size.
on_real_hardware = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("real_cuda", marks=pytest.mark.gpu)], indirect=True
)


@pytest.fixture(scope="module")
def gowalla(data_folder):
    folder = data_folder / "gowalla"
    return [ox.read_interactions(folder / name, binary=True) for name in ("train.txt", "test.txt")]


@on_real_hardware
def test_slim_on_gowalla_matches_bars(gowalla, backend):
    train, test = gowalla
    model = ox.SLIM(lambda_l1=0.000149, lambda_l2=149.29, top_k=100, backend=backend).fit(train)
    metrics = ox.evaluate(model, train, test, k=20)
    assert metrics["recall"] == pytest.approx(BARS_RECALL, abs=0.0005)
    assert metrics["ndcg"] == pytest.approx(BARS_NDCG, abs=0.0005)


@on_real_hardware
def test_tuning_on_the_training_file_of_gowalla_beats_bars(gowalla, backend):
    train, test = gowalla
    result = ox.tune(ox.SLIM(backend=backend), train)
    assert ox.evaluate(result.model, train, test, k=20)["ndcg"] > BARS_NDCG


@pytest.mark.parametrize("solver", ["gram", "residual"])
def test_slim_on_automotive_matches_the_karypis_user_guide(data_folder, solver):
    folder = data_folder / "automotive"
    train, test = (ox.read_interactions(folder / name) for name in ("train.ijv", "test.ijv"))
    model = ox.SLIM(lambda_l1=20, lambda_l2=50, solver=solver).fit(train)
    metrics = ox.evaluate(model, train, test, k=10)
    assert metrics["hit_rate"] == pytest.approx(0.1390, abs=0.0005)
    assert metrics["mrr"] == pytest.approx(0.0669, abs=0.0005)


def test_new_users_cost_a_model_nothing_against_popularity_on_a_real_log(data_folder):
    data = ox.read_interactions(data_folder / "movietweetings/ratings.dat", binary=True)
    train, test = ox.split(data)
    model = ox.SLIM().fit(train)
    ours, popular = (ox.evaluate(each, train, test, details=True) for each in (model, "popular"))
    is_new = ~ours.per_user.index.isin(train.to_frame()["user"])
    assert is_new.sum() > 2000
    assert ours.per_user[is_new].equals(popular.per_user[is_new])
    assert ours.metrics["ndcg"] > popular.metrics["ndcg"]
