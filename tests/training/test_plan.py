"""The choice of solver, and the memory plan."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench.datasets import shaped_like
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.host import memory
from tests.slim_checks import assert_optimal, each_solver

ON_CPU = {"lambda_l1": 1, "lambda_l2": 10, "backend": "cpu", "n_threads": 2}


def allocated_by(function):
    """The peak bytes of the arrays and objects that it makes."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_auto_takes_gram_for_dense_data_and_residual_for_sparse():
    assert ox.SLIM(**ON_CPU).plan(shaped_like(3000, 1500, 300_000)).solver == "gram"
    assert ox.SLIM(**ON_CPU).plan(catalogue(30_000)).solver == "residual"


def test_auto_takes_the_slower_solver_when_the_faster_does_not_fit():
    X = 1.5 * shaped_like(20_000, 7000, 2_000_000)
    free = ox.SLIM(**ON_CPU).plan(X)
    capped = ox.SLIM(**ON_CPU, memory_limit="300MB").plan(X)
    assert (free.solver, capped.solver) == ("gram", "residual")
    assert capped.memory_needed <= capped.memory_available == 300e6 < free.memory_needed


def test_gram_rows_are_kept_only_where_there_are_best_sellers():
    model = ox.SLIM(**ON_CPU, solver="residual")
    assert "best-sellers" in str(model.plan(catalogue(30_000, skew=1)))
    even = sp.random_array((20_000, 10_000), density=1e-3, rng=0) > 0
    assert "best-sellers" not in str(model.plan(even))


def test_a_gram_matrix_of_a_million_items_is_refused_with_its_size(backend):
    X = sp.eye_array(1_000_000, format="csr")
    remedy = "cpu or cuda" if backend == "numpy" else "solver 'residual'"
    with pytest.raises(ox.InsufficientMemory, match=rf"needs [248]\.0 TB of memory.*{remedy}"):
        ox.SLIM(solver="gram", backend=backend).fit(X)


def test_a_limit_that_nothing_fits_names_the_remedy():
    with pytest.raises(ox.InsufficientMemory, match=r"1 kB is available\. Raise the memory limit"):
        ox.SLIM(**ON_CPU, memory_limit=1000).fit(catalogue(500))


@each_solver
def test_a_fit_allocates_no_more_than_its_limit_and_a_plan_next_to_nothing(solver):
    X = catalogue(8000)
    model = ox.SLIM(**ON_CPU | {"n_threads": 8}, solver=solver).fit(X)
    limit = 0.6 * model.plan(X).memory_needed
    model.set_params(memory_limit=limit)
    assert allocated_by(lambda: model.plan(X)) < limit / 20
    assert allocated_by(lambda: model.fit(X)) < limit
    assert_optimal(model, X, range(0, 8000, 199))


def test_a_fit_with_row_neighbors_allocates_no_more_than_its_limit():
    X = catalogue(8000)
    model = ox.SLIM(**ON_CPU | {"n_threads": 8, "lambda_l1": 0}, row_neighbors=50).fit(X)
    limit = 0.6 * model.plan(X).memory_needed
    assert allocated_by(lambda: model.set_params(memory_limit=limit).fit(X)) < limit


def log_of(n_users, n_items, n_events):
    rng = np.random.default_rng(0)
    users = rng.integers(n_users, size=n_events)
    items = (7 * users + rng.integers(60, size=n_events)) % n_items
    times = pd.to_datetime(1_700_000_000 + 10 * np.arange(n_events), unit="s")
    return ox.read_interactions(pd.DataFrame({"user": users, "item": items, "time": times}))


def table_of(n_items):
    names = [f"w{i % 700} v{i % 13} x{i % 101}" for i in range(n_items)]
    return pd.DataFrame({"item": range(n_items), "name": names}) if n_items else None


# With more threads, the peak would depend on how their tasks happen to overlap.
FEW_PAIRS = ON_CPU | {"n_threads": 1, "lambda_l1": 0.01, "row_neighbors": 10}


@pytest.mark.parametrize(
    ("model", "sizes", "n_described"),
    [
        (ox.SLIM(**FEW_PAIRS), (1000, 1000, 8000), 4000),
        (ox.SLIM(**FEW_PAIRS, two_hops=0.3, row_top_k=50), (3000, 3000, 30_000), 3000),
        (ox.SLIM(**FEW_PAIRS | {"row_neighbors": 30}, two_hops=0.3), (8000, 8000, 80_000), 0),
        (ox.SLIM(**FEW_PAIRS, order_window=10), (3000, 20_000, 200_000), 0),
        (ox.EASE(lambda_l2=50, backend="cpu", n_threads=1), (1000, 1000, 8000), 2000),
        (ox.EASE(lambda_l2=50, backend="cpu", n_threads=1, row_top_k=50), (500, 500, 4000), 1500),
    ],
    ids=["new items", "features and hops", "two hops", "order", "EASE", "pruned EASE"],
)
def test_the_plan_and_the_limit_cover_the_steps_around_the_solve(model, sizes, n_described):
    data, table = log_of(*sizes), {"item_features": table_of(n_described)}
    expected = model.fit(data, **table).weights_
    plan = model.plan(data, **table)
    limit = plan.memory_needed + 2 * plan.weights_bound
    plan = model.set_params(memory_limit=limit).plan(data, **table)
    peak = allocated_by(lambda: model.fit(data, **table))
    assert plan.memory_needed / 3 < peak < plan.memory_needed + 2 * plan.weights_bound
    assert peak < limit and abs(model.weights_ - expected).max() == 0

    model.set_params(memory_limit=peak // 3)
    with pytest.raises(ox.InsufficientMemory, match=r"features|two hops|order of events"):
        model.plan(data, **table)
    with pytest.raises(ox.InsufficientMemory):
        model.fit(data, **table, progress=lambda _: pytest.fail("The solve has begun."))


def test_weights_that_outgrow_the_budget_stop_the_fit_and_top_k_is_the_remedy():
    X = sp.block_diag([np.ones((2, 300), np.float32)] * 20, format="csr")
    model = ox.SLIM(lambda_l1=0, lambda_l2=500, backend="cpu", memory_limit="95MB")
    with pytest.raises(ox.InsufficientMemory, match=r"of 6,000 columns needs .*\. Set row_top_k"):
        model.fit(X)
    assert model.set_params(top_k=50).fit(X).weights_.nnz == 6000 * 50
    assert model.set_params(top_k=None, row_top_k=50).fit(X).weights_.nnz == 6000 * 50


@pytest.mark.parametrize(
    ("membership", "mount", "names"),
    [
        ("0::/pod/app", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:cpu:/other\n4:memory:/pod/app",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_limits_of_a_container_and_of_its_ancestors(tmp_path, membership, mount, names):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(membership)
    for group, limit, usage in [("pod/app", 900, 300), ("pod", 1000, 800), ("", "max", 5000)]:
        folder = tmp_path / "sys/fs/cgroup" / mount / group
        folder.mkdir(parents=True, exist_ok=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text(f"{usage}\n")
        (folder / "memory.stat").write_text(f"anon 7\n{names[2]} 50\n")
    assert memory.container_headroom(tmp_path) == [650, 250]


def test_the_plan_counts_on_no_more_than_a_container_has_free(monkeypatch):
    monkeypatch.setattr(memory, "container_headroom", lambda: [200_000_000])
    assert ox.SLIM(**ON_CPU).plan(catalogue(500)).memory_available < 200e6


UNDER_A_LIMIT = """
import resource, sys
import numpy as np, psutil, scipy.sparse as sp
import oxicuda_py as ox

X, wide = sp.eye_array(20_000, format="csr"), np.ones((4, 15_000))
ox.SLIM(backend="cpu").plan(X)
limit = getattr(psutil.Process().memory_info(), sys.argv[2]) + 700_000_000
resource.setrlimit(getattr(resource, sys.argv[1]), (limit, limit))
for model, data in [
    (ox.SLIM(solver="gram"), [2 * X]),
    (ox.EASE(), [X]),
    (ox.Ridge2FoldCV(), [wide, wide]),
]:
    try:
        model.set_params(backend="cpu", n_threads=1).fit(*data)
    except ox.InsufficientMemory as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("limit", [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_what_cannot_fit_under_a_ulimit_is_refused_by_name(limit, pytestconfig):
    command = [sys.executable, "-c", UNDER_A_LIMIT, *limit]
    said = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True).splitlines()
    for line, name in zip(said, ["The gram solver", "EASE", "Ridge2FoldCV"], strict=True):
        assert line.startswith(name) and "MB is available" in line


def test_with_row_neighbors_threads_take_less_memory_and_dense_data_needs_no_gram_matrix():
    X, few = catalogue(100_000), {"row_neighbors": 100, "n_threads": 16, "memory_limit": "1GB"}
    exact = ox.SLIM(**ON_CPU | few | {"row_neighbors": None}).plan(X)
    assert ox.SLIM(**ON_CPU | few).plan(X).n_workers > exact.n_workers
    dense = shaped_like(3000, 1500, 300_000)
    assert ox.SLIM(**ON_CPU | few | {"lambda_l2": 500}).plan(dense).solver == "residual"
