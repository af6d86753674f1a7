"""Fits on a real cluster of processes."""

import os
import signal
import socket

import pytest

import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.training import distributed as our_side
from tests.slim_checks import assert_same_bits, each_solver

distributed = pytest.importorskip("distributed", reason="Dask is not installed")

X = catalogue(3000)
SETTINGS = {"lambda_l1": 0.5, "lambda_l2": 10, "backend": "cpu"}


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with distributed.LocalCluster(**local, **sizes) as cluster, cluster.get_client() as client:
        yield client


def tasks_run(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@each_solver
def test_workers_share_a_fit_and_give_the_bits_of_a_local_one(client, solver):
    expected = ox.SLIM(**SETTINGS, solver=solver).fit(X)
    ox.SLIM(**SETTINGS, solver=solver).fit(X, client=client)  # each worker loads the solver
    before = tasks_run(client)
    assert_same_bits(ox.SLIM(**SETTINGS, solver=solver).fit(X, client=client), expected)
    assert all(count > before[worker] for worker, count in tasks_run(client).items())


def test_a_start_neighbors_pruning_and_a_checkpoint_work_there_too(client, tmp_path):
    old = ox.SLIM(**SETTINGS).fit(X[:-100])
    model = ox.SLIM(**SETTINGS, top_k=5, max_neighbors=30, row_top_k=4)
    model.set_params(user_normalization=0.5, item_normalization=0.5)
    expected = ox.SLIM(**model.get_params()).fit(X, init=old)
    assert_same_bits(model.fit(X, init=old, client=client, checkpoint=tmp_path), expected)
    assert_same_bits(model.fit(X, init=old, checkpoint=tmp_path), expected)


def test_a_worker_plans_within_its_own_memory(client):
    with pytest.raises(ox.InsufficientMemory, match=r"gram solver .* needs .* 1\.\d+ GB is"):
        ox.SLIM(**SETTINGS, solver="gram").fit(catalogue(40_000), client=client)


@pytest.mark.parametrize("n_killed", [1, 2])
def test_nothing_is_lost_when_workers_die_in_mid_fit(client, n_killed):
    expected = ox.SLIM(**SETTINGS).fit(X)
    client.wait_for_workers(2)
    doomed = list(client.run(os.getpid).values())[:n_killed]

    def kill_once_under_way(fraction):
        while fraction > 0 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    model = ox.SLIM(**SETTINGS).fit(X, client=client, progress=kill_once_under_way)
    assert not doomed
    assert_same_bits(model, expected)


def test_an_address_is_no_client():
    with pytest.raises(ox.InvalidConfig, match=r"must be a dask\.distributed\.Client, not str"):
        ox.SLIM().fit(X, client="tcp://127.0.0.1:8786")


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(our_side, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held but not listening, so the port is nobody else's
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ox.BackendUnavailable, match="No Dask scheduler answers"):
            our_side.connect(address).__enter__()
