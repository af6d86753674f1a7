"""Fits on a real cluster of processes."""

import asyncio
import os
import re
import signal
import socket

import pytest

import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.training.dask import runner as our_side
from oxicuda_py.training.trainer import Trainer
from tests.cluster.clusters import (
    cluster_of,
    distributed,
    fit_on,
    until,
    when_all_have_joined,
    workers_that_solved,
)
from tests.slim_checks import assert_same_bits, each_solver, random_term

X = catalogue(3000)
SETTINGS = {"lambda_l1": 0.5, "lambda_l2": 10, "backend": "cpu"}


@pytest.fixture(scope="module")
def client():
    with cluster_of(2) as client:
        yield client


@each_solver
def test_workers_share_a_fit_and_give_the_bits_of_a_local_one(client, solver):
    expected = ox.SLIM(**SETTINGS, solver=solver).fit(X)
    with workers_that_solved(client) as workers:
        model = ox.SLIM(**SETTINGS, solver=solver)
        fit_on(client, model, X, progress=when_all_have_joined(client))
    assert_same_bits(model, expected)
    assert len(workers) == 2


def test_a_start_neighbors_pruning_and_a_checkpoint_work_there_too(client, tmp_path):
    old = ox.SLIM(**SETTINGS).fit(X[:-100])
    model = ox.SLIM(**SETTINGS, top_k=5, max_neighbors=30, row_top_k=4)
    model.set_params(user_normalization=0.5, item_normalization=0.5)
    expected = ox.SLIM(**model.get_params()).fit(X, init=old)
    assert_same_bits(model.fit(X, init=old, client=client, checkpoint=tmp_path), expected)
    assert_same_bits(model.fit(X, init=old, checkpoint=tmp_path), expected)


@each_solver
def test_row_neighbors_and_a_given_term_give_the_bits_of_a_local_fit(client, solver):
    parameters = SlimParameters(**SETTINGS, solver=solver, row_neighbors=8, user_normalization=0.5)
    x = X[:, :600]
    for term in (None, random_term(x, density=0.05)):
        there, here = (Trainer(x, parameters, each) for each in (client, None))
        found = there.fit(parameters, linear_term=term).weights
        assert found.nnz
        assert (found != here.fit(parameters, linear_term=term).weights).nnz == 0


def test_a_worker_plans_below_the_level_at_which_dask_spills(client):
    def set_spill(dask_worker, share):
        dask_worker.memory_manager.memory_spill_fraction = share

    def available():
        with pytest.raises(ox.InsufficientMemory, match=r"gram solver .* needs") as refusal:
            fit_on(client, ox.SLIM(**SETTINGS, solver="gram"), catalogue(40_000))
        size, unit = re.search(r"([\d.]+) ([MG]B) is available", str(refusal.value)).groups()
        return float(size) * {"MB": 1e6, "GB": 1e9}[unit]

    in_use = min(client.run(lambda dask_worker: dask_worker.monitor.get_process_memory()).values())
    assert 0.3 * 2e9 < available() < 0.7 * 2e9 - in_use
    client.run(set_spill, share=0.5)
    try:
        assert available() < 0.5 * 2e9 - in_use
    finally:
        client.run(set_spill, share=0.7)


def test_a_fit_leaves_nothing_on_the_cluster(client):
    ox.SLIM(**SETTINGS).fit(X, client=client)
    until(lambda: not client.cluster.scheduler.tasks)


def test_nor_does_a_fit_that_fails_and_whose_traceback_is_kept(client):
    def stop(fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as _interrupted:
        ox.SLIM(**SETTINGS).fit(X, client=client, progress=stop)
    with pytest.raises(ox.InsufficientMemory) as _refused:
        ox.SLIM(**SETTINGS, solver="gram").fit(catalogue(40_000), client=client)
    until(lambda: not client.cluster.scheduler.tasks)


@pytest.mark.parametrize("n_killed", [1, 2])
def test_nothing_is_lost_when_workers_die_in_mid_fit(client, n_killed):
    expected = ox.SLIM(**SETTINGS).fit(X)
    client.wait_for_workers(2)
    doomed = list(client.run(os.getpid).values())[:n_killed]

    def kill_once_under_way(fraction):
        while fraction > 0 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    model = fit_on(client, ox.SLIM(**SETTINGS), X, progress=kill_once_under_way)
    assert not doomed
    assert_same_bits(model, expected)


def test_an_address_is_no_client():
    with pytest.raises(ox.InvalidConfig, match=r"must be a dask\.distributed\.Client, not str"):
        ox.SLIM().fit(X, client="tcp://127.0.0.1:8786")


def test_an_asynchronous_client_is_refused(client):
    async def fit():
        address = client.scheduler.address
        async with distributed.Client(address, asynchronous=True, set_as_default=False) as other:
            ox.SLIM().fit(X, client=other)

    with pytest.raises(ox.InvalidConfig, match="asynchronous client"):
        asyncio.run(fit())


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(our_side, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held but not listening, so the port is nobody else's
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ox.BackendUnavailable, match="No Dask scheduler answers"):
            our_side.connect(address).__enter__()
