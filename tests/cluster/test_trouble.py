"""A cluster that is slow, dying, frozen or mismatched. Every fit ends, with W or with the cause."""

import asyncio
import os
import signal
import sys
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import pytest

import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.training.dask import runner as our_side
from oxicuda_py.training.dask import workers as roster
from tests.cluster.clusters import (
    cluster_of,
    dask,
    distributed,
    fit_on,
    until,
    when_all_have_joined,
    with_workers_ready,
    workers_that_solved,
)
from tests.slim_checks import assert_same_bits

X = catalogue(1000)


def slim():
    return ox.SLIM(lambda_l1=0.5, lambda_l2=10, backend="cpu", solver="gram")


@pytest.fixture(scope="module")
def expected():
    return slim().fit(X)


@pytest.fixture(scope="module")
def processes():
    with cluster_of(2) as client:
        yield client


@pytest.fixture
def client(processes):
    """Two workers, whichever the last test killed."""
    return with_workers_ready(processes, 2)


@pytest.fixture
def short_patience(monkeypatch):
    """A silent worker is given up in 5 seconds, while a wait for an answer keeps its full limit."""
    clock = SimpleNamespace(monotonic=lambda: 24 * time.monotonic(), sleep=time.sleep)
    monkeypatch.setattr(roster, "time", clock)


@contextmanager
def patched(client, make_patch):
    """A mock.patch in every worker's process, since a sound worker might end the fit alone."""

    def start(dask_worker):
        dask_worker.patch = make_patch()
        dask_worker.patch.start()

    client.run(start)
    try:
        yield
    finally:
        client.run(lambda dask_worker: dask_worker.patch.stop())


def once_under_way(action):
    pending = [action]
    return lambda fraction: pending.pop()() if pending and fraction > 0 else None


def test_slow_transfers_beside_an_eager_memory_manager(monkeypatch, expected):
    """A broadcast would wait for six copies at once, while Dask drops them as they arrive."""
    get_data, runners = distributed.Worker.get_data, []

    async def slowly(self, comm, keys, who=None, serializers=None):
        await asyncio.sleep(0.1)
        return await get_data(self, comm, keys, who, serializers)

    def counted(*args, make=our_side.LocalRunner):
        runners.append(distributed.get_worker().address)
        return make(*args)

    monkeypatch.setattr(distributed.Worker, "get_data", slowly)
    monkeypatch.setattr(our_side, "LocalRunner", counted)
    eager = {"distributed.scheduler.active-memory-manager.interval": "20ms"}
    with dask.config.set(eager), cluster_of(6, processes=False) as client:
        model = fit_on(client, slim(), X, progress=when_all_have_joined(client))
    assert_same_bits(model, expected)
    assert len(runners) == len(set(runners)) > 1  # no worker lost its G and built it again


@contextmanager
def first_to_handle(client, handler, kind_of_key, fate, mark):
    """The first worker that is to receive or pass on such a key sends itself the signal `fate`."""

    def install(dask_worker):
        usual = dask_worker.handlers[handler]

        def meet_fate_or(keys, go_on):
            if any(kind_of_key in key for key in keys):
                with suppress(FileExistsError):  # Both workers may get here at once.
                    with mark.open("x") as file:
                        file.write(str(os.getpid()))
                    os.kill(os.getpid(), fate)
            return go_on()

        dask_worker.handlers[handler] = {
            "update_data": lambda data, **rest: meet_fate_or(data, lambda: usual(data, **rest)),
            "get_data": lambda comm, keys, **rest: meet_fate_or(
                keys, lambda: usual(comm, keys, **rest)
            ),
        }[handler]

    client.run(install)
    try:
        # The fit waits for it, or one worker might end the fit before the other asks for the data.
        yield lambda fraction: fraction == 0 or until(mark.exists)
    finally:
        if fate != signal.SIGKILL:
            os.kill(int(mark.read_text()), signal.SIGCONT)


@pytest.mark.parametrize("handler", ["update_data", "get_data"], ids=["receiver", "passer"])
def test_a_worker_that_dies_during_the_sending(client, expected, tmp_path, handler):
    with first_to_handle(client, handler, "Arrangement", signal.SIGKILL, tmp_path / "pid") as wait:
        assert_same_bits(fit_on(client, slim(), X, progress=wait), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
@pytest.mark.parametrize("passing_on", ["Arrangement", "solve_on_worker"], ids=["X", "a result"])
@pytest.mark.usefixtures("short_patience")
def test_the_batches_of_a_frozen_worker_go_to_another(client, expected, tmp_path, passing_on):
    with first_to_handle(client, "get_data", passing_on, signal.SIGSTOP, tmp_path / "pid") as wait:
        assert_same_bits(fit_on(client, slim(), X, progress=wait), expected)


@pytest.mark.usefixtures("short_patience")
def test_results_that_a_silent_worker_owes_hold_up_no_others(monkeypatch, expected):
    """Dask's client joins its requests for results, and makes only five at a time."""
    get_data, silent = distributed.Worker.get_data, []

    async def unless_silent(self, comm, keys, who=None, serializers=None):
        if any("solve_on_worker" in key for key in keys) and silent in ([], [self.address]):
            silent[:] = [self.address]
            self.periodic_callbacks["heartbeat"].stop()
            await self.finished()
        return await get_data(self, comm, keys, who, serializers)

    monkeypatch.setattr(distributed.Worker, "get_data", unless_silent)
    with cluster_of(2, processes=False, threads_per_worker=4) as client:
        model = fit_on(client, slim(), X, progress=when_all_have_joined(client))
    assert_same_bits(model, expected)
    assert silent


def test_a_worker_with_another_version_is_refused_by_name(client):
    workers = client.scheduler_info()["workers"].items()
    names = "|".join(f"{worker['name']} at {address}" for address, worker in workers)
    message = f"worker ({names}) has oxicuda_py 0.0.9, .* has {ox.__version__}"
    with (
        patched(client, lambda: mock.patch("oxicuda_py.__version__", "0.0.9")),
        pytest.raises(ox.BackendUnavailable, match=message),
    ):
        fit_on(client, slim(), X)


def test_a_worker_without_the_package_is_refused_by_name(client):
    addresses = "|".join(client.nthreads())
    with (
        patched(client, lambda: mock.patch.dict(sys.modules, oxicuda_py=None)),
        pytest.raises(ox.BackendUnavailable, match=f"({addresses}) cannot import oxicuda_py"),
    ):
        fit_on(client, slim(), X)


def test_a_scheduler_with_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(ox, "__version__", "0.0.9")
    with (
        cluster_of(0, processes=False) as client,
        pytest.raises(ox.BackendUnavailable, match=r"scheduler has oxicuda_py 0\.0\.9"),
    ):
        fit_on(client, slim(), X)


def test_a_worker_that_joins_late_takes_over(expected):
    with (
        cluster_of(1, processes=False, threads_per_worker=2) as client,
        workers_that_solved(client) as workers,
    ):

        def replace_the_worker():
            [first] = client.nthreads()
            client.cluster.scale(2)
            client.wait_for_workers(2)
            client.retire_workers([first])

        model = fit_on(client, slim(), X, progress=once_under_way(replace_the_worker))
    assert_same_bits(model, expected)
    assert len(workers) == 2


def test_a_job_that_kills_every_worker_ends_the_fit(client, monkeypatch):
    monkeypatch.setattr(roster, "MAX_TRIES", 2)
    monkeypatch.setattr(our_side, "_plan_on_worker", lambda *arguments: os._exit(1))
    with pytest.raises(ox.BackendUnavailable, match="keeps losing its workers"):
        fit_on(client, slim(), X)


def test_data_that_never_arrives_ends_the_fit(monkeypatch):
    async def never(self, data, workers, client, broadcast=False, timeout=2):
        await asyncio.Event().wait()

    monkeypatch.setattr(distributed.Scheduler, "scatter", never)
    with cluster_of(1, processes=False) as client:
        monkeypatch.setattr(roster.Workers, "_transfer_seconds", lambda self, n_copies: 0.2)
        with pytest.raises(ox.BackendUnavailable, match=r"keeps losing the data.*no answer"):
            fit_on(client, slim(), X)


@pytest.mark.parametrize("n_paused", [0, 1])
@pytest.mark.usefixtures("short_patience")
def test_a_cluster_with_no_running_worker(n_paused):
    with cluster_of(n_paused, processes=False) as client:
        client.run(lambda dask_worker: setattr(dask_worker, "status", distributed.Status.paused))
        until(lambda: not client.cluster.scheduler.running)
        with pytest.raises(ox.BackendUnavailable, match="no running worker for 120 seconds"):
            fit_on(client, slim(), X)


@pytest.mark.parametrize("fate", ["closes", "falls silent", "is hung up on"])
def test_a_scheduler_that_is_lost_in_mid_fit(monkeypatch, fate):
    async def never(**arguments):
        await asyncio.Event().wait()

    brief = dask.config.set({"distributed.comm.timeouts.connect": "2s"})  # for closing the cluster
    with brief, cluster_of(1, processes=False, threads_per_worker=2) as client:
        scheduler = client.cluster.scheduler

        def lose():
            monkeypatch.setattr(roster, "TIMEOUT_SECONDS", 2)
            monkeypatch.setattr(roster, "REFRESH_SECONDS", 0)
            if fate == "closes":
                client.sync(scheduler.close)
            elif fate == "is hung up on":
                client.close()
            else:
                scheduler.handlers.update(identity=never, gather=never)

        with pytest.raises(ox.BackendUnavailable, match="scheduler is out of reach"):
            fit_on(client, slim(), catalogue(5000), progress=once_under_way(lose))
