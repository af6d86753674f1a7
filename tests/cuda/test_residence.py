"""A fit stays on the device: what crosses, what it takes there, and what if that is too much."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oxicuda_py as ox
from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.backends.row_algebra import HostRows
from oxicuda_py.training import arrangement, batching, columns, runner
from tests.cuda.cases import SparseOnDevice, interactions, untidy
from tests.emulator import standin
from tests.emulator.array import memory, meter
from tests.slim_checks import assert_same_bits, each_solver, force_best_sellers, scrambled

pytestmark = pytest.mark.emulator

X = scrambled(interactions("fractions", 50, 33))
WEIGHTED = {"user_normalization": 0.5, "item_normalization": 0.5}


@pytest.fixture(autouse=True)
def checked_gpu(emulated_cuda, monkeypatch):
    """The self-check is behind us, and the residual solver has a head."""
    open_backend(None, 1)
    force_best_sellers(monkeypatch, 3)


def slim(**parameters):
    return ox.SLIM(**{"lambda_l1": 0.3, "lambda_l2": 20, "backend": "cuda"} | parameters)


def size_of(matrix):
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def in_small_batches(monkeypatch):
    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 0)


def with_room_for(monkeypatch, n_weights):
    planned = runner.plan_fit

    def plan_fit(*arguments):
        plan, solver = planned(*arguments)
        room = columns.DEVICE_BYTES_PER_WEIGHT * n_weights
        return replace(plan, device_weights_budget=room), solver

    monkeypatch.setattr(runner, "plan_fit", plan_fit)


@each_solver
def test_x_goes_up_once_and_w_comes_down_once(solver, monkeypatch):
    monkeypatch.setattr("oxicuda_py.training.solvers.VALUES_SAMPLED", 16)
    monkeypatch.delattr(batching, "grow_tiles")
    for name in ("transpose", "join", "renumber", "keep_largest", "scaled"):
        monkeypatch.delattr(HostRows, name)
    x = interactions("fractions", 100, 40, density=0.6)
    uploaded, downloaded = meter.uploaded, meter.downloaded
    model = slim(solver=solver, lambda_l2=500, top_k=30, row_top_k=25, **WEIGHTED).fit(x)
    assert size_of(x) <= meter.uploaded - uploaded < 1.1 * size_of(x)
    beside_w = meter.downloaded - downloaded - size_of(model.weights_)
    assert 0 < beside_w < 4 * 100 + 32 * 40 + 400  # some numbers for each user and each item


def test_ones_are_not_sent():
    x, before = interactions("binary", 100, 20, density=0.6), meter.uploaded
    slim(lambda_l2=500).fit(x)
    assert meter.uploaded - before == x.indices.nbytes + x.indptr.nbytes + 8 * 20  # items' numbers


@each_solver
def test_the_bits_are_the_same_if_the_host_has_to_arrange_x(solver, monkeypatch):
    model = slim(solver=solver, **WEIGHTED)
    expected = ox.SLIM(**model.get_params()).fit(X)
    monkeypatch.setattr(arrangement, "sorting_bytes", lambda *_: 2**60)
    before = meter.uploaded
    assert_same_bits(model.fit(X), expected)
    assert meter.uploaded - before > 2 * size_of(X)


@pytest.mark.parametrize("row_top_k", [None, 2])
@pytest.mark.parametrize("share", [0, 0.6, 0.99])
def test_weights_that_outgrow_the_card_stream_to_the_host(monkeypatch, share, row_top_k):
    n_weights, expected = slim().fit(X).weights_.nnz, slim(row_top_k=row_top_k).fit(X)
    in_small_batches(monkeypatch)
    with_room_for(monkeypatch, int(share * n_weights))
    joins, join = [], HostRows.join
    monkeypatch.setattr(HostRows, "join", lambda *given: joins.append(1) or join(*given))
    assert_same_bits(slim(row_top_k=row_top_k).fit(X), expected)
    if row_top_k is None or share != 0.6:  # rows that are pruned in time stay on the device
        assert bool(joins) == (row_top_k is None or not share)


def test_a_checkpoint_takes_each_batch_once_and_gives_the_same_bits(monkeypatch, tmp_path):
    expected = slim().fit(X)
    in_small_batches(monkeypatch)
    assert_same_bits(slim().fit(X, checkpoint=tmp_path), expected)
    monkeypatch.delattr(runner.LocalRunner, "_solve")
    assert_same_bits(slim().fit(X, checkpoint=tmp_path), expected)


@each_solver
@pytest.mark.parametrize("share", [1, 0.8])
def test_a_fit_takes_no_more_than_its_plan(solver, share):
    x = interactions("fractions", 150, 40, density=0.5)
    model = slim(solver=solver, lambda_l2=500, top_k=35, row_top_k=30, **WEIGHTED)
    start = ox.SLIM(lambda_l2=500, backend="numpy").fit(x)
    plan = model.set_params(memory_limit=share * model.plan(x).memory_needed).plan(x)
    before = memory.peak = memory.used
    model.fit(x, init=start)
    assert plan.memory_needed / 4 < memory.peak - before <= plan.memory_needed
    assert memory.used == before


@pytest.mark.parametrize("kind", ["binary", "signed"])
def test_arranging_takes_no_more_than_is_asked_for(kind):
    x, before = interactions(kind, 300, 100, density=0.5), memory.used
    memory.peak = before
    arranged = arrangement.Arrangement.on(open_backend(None, 1), x, slim())
    assert 0.6 < (memory.peak - before) / arrangement.sorting_bytes(x.shape, x.nnz) <= 1
    assert memory.used - before == arranged.nbytes - arrangement.BYTES_PER_USER * 300 - 8 * 100


def test_a_sort_that_runs_out_of_memory_names_the_remedy():
    algebra, keys = open_backend(None, 1).row_algebra, standin.asarray(np.zeros(1000, np.int32))
    memory.release_idle()
    memory.capacity = memory.reserved + 6000
    with pytest.raises(ox.InsufficientMemory, match=r"bad_alloc.*memory_limit"), algebra.active():
        algebra.count(keys, 1)


@pytest.mark.parametrize("version", ["13.6.0", "14.0.1"])
def test_a_cupy_whose_sorts_can_fail_silently_is_refused(monkeypatch, version):
    monkeypatch.setattr("cupy.__version__", version)
    with pytest.raises(ox.BackendUnavailable, match=r"older than 14\.1.*pip install"):
        slim().fit(X)
    monkeypatch.setattr("cupy.__version__", "14.10.0")
    assert open_backend(None, 1).name == "cuda"


def on_second_device(x):
    with standin.Device(1):
        return SparseOnDevice(x)


FORMS = {
    "dense": lambda x: standin.asarray(x.toarray()),
    "dense by columns": lambda x: standin.asarray(x.toarray().astype(np.float64), order="F"),
    "csr": SparseOnDevice,
    "csc": lambda x: SparseOnDevice(x.tocsc()),
    "untidy coo": lambda x: SparseOnDevice(untidy(x)),
    "on another device": on_second_device,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["binary", "signed"])
def test_a_cupy_matrix_is_fitted_where_it_is(form, kind, monkeypatch):
    x = scrambled(interactions(kind, 40, 12, density=0.4))
    given, expected = FORMS[form](x), slim().fit(x)
    expected_ease = ox.EASE(backend="cuda", **WEIGHTED).fit(x)
    monkeypatch.delattr("oxicuda_py.data.matrices.on_host")
    before = meter.uploaded
    model = slim().fit(given)
    assert meter.uploaded - before == 8 * 12  # the items' numbers
    ease = ox.EASE(backend="cuda", **WEIGHTED).fit(given)
    assert slim().plan(given).n_entries == x.nnz
    assert_same_bits(model, expected)
    assert_array_equal(ease.weights_, expected_ease.weights_)
    for fitted in (model, ease):
        assert_array_equal(fitted.item_popularity_, (x > 0).sum(axis=0))


@pytest.mark.parametrize("model", [ox.SLIM, ox.EASE])
@pytest.mark.parametrize("kind", ["binary", "ratings", "signed"])
def test_a_cupy_matrix_gets_the_penalties_of_a_scipy_one(model, kind, monkeypatch):
    x = scrambled(interactions(kind, 40, 12, density=0.4))
    expected = model(backend="numpy", **WEIGHTED).fit(x)
    monkeypatch.delattr("oxicuda_py.data.matrices.on_host")
    found = model(backend="cuda", **WEIGHTED).fit(SparseOnDevice(x))
    assert found.choices_.about("lambda_l2").endswith("from the data")
    assert found.choices_ == expected.choices_
    assert abs(found.weights_ - expected.weights_).max() < 5e-4


@pytest.mark.parametrize(
    ("form", "array", "place", "value"),
    [
        ("csr", "indices", 5, 33),
        ("csr", "indices", 5, -1),
        ("csc", "indices", 5, 50),
        ("csr", "indptr", 0, 1),
        ("csr", "indptr", 3, 10_000),
        ("csr", "indptr", -1, 10_000),
        ("coo", "row", 5, 50),
        ("coo", "col", 5, -2),
        ("csr", "data", 5, np.nan),
        ("csr", "data", 5, 1e300),
        ("csr", "data", 5, 1e20),
    ],
)
def test_a_malformed_cupy_matrix_is_refused_as_a_scipy_one_is(form, array, place, value):
    matrix = X.astype(np.float64).asformat(form)
    getattr(matrix, array)[place] = value
    with pytest.raises(ox.InvalidData) as expected:
        slim().fit(matrix)
    with pytest.raises(ox.InvalidData) as found:
        slim().fit(SparseOnDevice(matrix))
    assert str(found.value) == str(expected.value)


def test_a_cupy_matrix_goes_to_the_host_for_what_only_the_host_does(tmp_path):
    given = sys.modules["cupy"].asarray(X.toarray())
    assert_same_bits(slim().fit(given, checkpoint=tmp_path), slim().fit(X))
    for parameters in ({"max_neighbors": 4}, {"backend": "numpy"}):
        assert_same_bits(slim(**parameters).fit(given), slim(**parameters).fit(X))
    with pytest.raises(ox.InvalidData, match="half_life needs times"):
        slim(half_life=3).fit(given)


@pytest.mark.parametrize("form", ["dense", "csr", "untidy coo"])
def test_reading_a_cupy_matrix_keeps_within_its_room(form):
    backend, x = open_backend(None, 1), interactions("signed", 100, 60, density=0.5)
    given, room = FORMS[form](x), 1000
    before = memory.peak = memory.used
    while backend.read_matrix(given, room) is None:
        assert memory.peak - before <= room
        room = int(1.05 * room)
    assert room / 4 < memory.peak - before <= room
