"""Real Dask clusters on this machine."""

import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from importlib import import_module

import pytest

dask = pytest.importorskip("dask", reason="Dask is not installed")
distributed = pytest.importorskip("distributed", reason="Dask is not installed")

# Only a fit that hangs comes near it, and then fails its own test instead of stalling them all.
HANG_SECONDS = 90


@contextmanager
def cluster_of(n_workers, *, processes=True, **options):
    """A client that is not Dask's default, so nothing can lean on there being one."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it takes port 8787
    options = {"threads_per_worker": 1, "memory_limit": "2GB" if processes else None, **options}
    with (
        # Or the cluster gives up for good a worker that is restarting 15 seconds after any death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            n_workers=n_workers, processes=processes, protocol="tcp", **local, **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def with_workers_ready(client, n_workers):
    """One that had yet to import the package might miss the whole of a small fit."""
    client.wait_for_workers(n_workers, HANG_SECONDS)
    client.run(lambda: import_module("oxicuda_py.training.dask.runner").__name__)
    return client


def fit_on(client, model, x, **arguments):
    outcome = Future()

    def fit():
        try:
            outcome.set_result(model.fit(x, client=client, **arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return outcome.result(HANG_SECONDS)


def until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def when_all_have_joined(client):
    """A `progress` that holds a fit back, or one worker might end it before the others begin."""
    scheduler = client.cluster.scheduler
    earlier = set(scheduler.tasks.copy())

    def all_have_joined():
        tasks = [task for key, task in scheduler.tasks.copy().items() if key not in earlier]
        kept = [task for task in tasks if "WorkerData" in task.key and task.state == "memory"]
        return len(kept) >= len(scheduler.workers)

    return lambda fraction: fraction or until(all_have_joined)


@contextmanager
def workers_that_solved(client):
    """Gives a set, which gains the address of each worker that finishes a batch."""
    workers = set()

    class Watch(distributed.SchedulerPlugin):
        def transition(self, key, start, finish, *args, **kwargs):
            if finish == "memory" and "solve_on_worker" in key:
                workers.add(kwargs["worker"])

    client.cluster.scheduler.add_plugin(Watch(), name="watch")
    try:
        yield workers
    finally:
        client.cluster.scheduler.remove_plugin("watch")
