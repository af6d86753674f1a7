"""Worker processes that each have a GPU of their own: the emulator, running the real kernels."""

import os
import signal

import pytest

import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from tests.cluster.clusters import (
    cluster_of,
    fit_on,
    when_all_have_joined,
    with_workers_ready,
    workers_that_solved,
)
from tests.cuda.cases import interactions
from tests.slim_checks import assert_optimal, assert_same_bits, each_solver

pytestmark = [pytest.mark.emulator, pytest.mark.usefixtures("emulated_cuda")]

X = interactions("fractions", 120, 160, 0.03)
SETTINGS = {"lambda_l1": 0.5, "lambda_l2": 10, "backend": "cuda"}
# Dask runs this in each worker as it starts, and again in one that replaces it.
EMULATE = "from tests.emulator.fixtures import emulate_for_good\nemulate_for_good()\n"


@pytest.fixture(scope="module")
def client():
    with cluster_of(2, threads_per_worker=2, preload=[EMULATE]) as client:
        yield with_workers_ready(client, 2)


@each_solver
def test_gpu_workers_share_a_fit_and_give_the_bits_of_one_gpu(client, solver):
    expected = ox.SLIM(**SETTINGS, solver=solver).fit(X)
    with workers_that_solved(client) as workers:
        model = ox.SLIM(**SETTINGS, solver=solver)
        fit_on(client, model, X, progress=when_all_have_joined(client))
    assert (model.backend_, len(workers)) == ("cuda", 2)
    assert_optimal(model, X)
    assert_same_bits(model, expected)


def test_a_gpu_worker_plans_within_its_share_of_the_host(client):
    def leave_a_megabyte(dask_worker):
        manager = dask_worker.memory_manager
        dask_worker.monitor.get_process_memory = lambda: 0.7 * manager.memory_limit - 1e6

    client.run(leave_a_megabyte)
    try:
        with pytest.raises(ox.InsufficientMemory, match=r"On the host.*worker's --memory-limit"):
            fit_on(client, ox.SLIM(**SETTINGS), catalogue(5000))
    finally:
        client.run(lambda dask_worker: delattr(dask_worker.monitor, "get_process_memory"))


def test_nothing_is_lost_when_a_gpu_worker_dies(client):
    expected, doomed = ox.SLIM(**SETTINGS).fit(X), [*client.run(os.getpid).values()][:1]

    def kill(fraction):
        if fraction > 0 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    assert_same_bits(fit_on(client, ox.SLIM(**SETTINGS), X, progress=kill), expected)
    assert not doomed
