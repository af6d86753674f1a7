"""Solving batches of columns on a Dask cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from oxicuda_py.backends.selection import backend_for
from oxicuda_py.errors import BackendUnavailable, InvalidConfig
from oxicuda_py.host.memory import host_budget, host_memory_at_most
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.batching import StartRows
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.dask.workers import Workers
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.runner import LocalRunner
from oxicuda_py.training.solvers import Estimate

CONNECT_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at this address."""
    distributed = _import_distributed()
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise BackendUnavailable(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with "
            "`dask scheduler`, and give its address as tcp://HOST:PORT."
        ) from None
    with client:
        yield client


class WorkerData:
    """X on one worker. The runner that is built on it lives as long as Dask keeps this object."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        self._runner: LocalRunner | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerData, (self._arrangement,)  # Dask pickles what it spills to disk

    def runner(self, parameters: SlimParameters) -> LocalRunner:
        """Within the worker's own threads and memory."""
        worker = _import_distributed().get_worker()
        with self._lock:
            if self._runner is None:
                own = replace(parameters, n_threads=parameters.n_threads or worker.state.nthreads)
                with host_memory_at_most(
                    _memory_left(worker), "Or raise the worker's --memory-limit."
                ):
                    self._runner = LocalRunner(self._arrangement, own, backend_for(own))
            return self._runner


def _memory_left(worker: Any) -> int | None:
    """Until Dask spills, which would drop the runner, or pauses the worker."""
    manager = worker.memory_manager
    if not manager.memory_limit:
        return None
    shares = filter(None, [manager.memory_spill_fraction, manager.memory_pause_fraction])
    left = min(shares, default=1) * manager.memory_limit - worker.monitor.get_process_memory()
    return max(int(left), 0)


def _plan_on_worker(data: WorkerData, parameters: SlimParameters) -> tuple[Plan, Estimate]:
    runner = data.runner(parameters)
    return runner.plan, runner.estimate


def _solve_on_worker(
    data: WorkerData, parameters: SlimParameters, columns: Indices, start: Rows | None
) -> SolvedColumns:
    return data.runner(parameters).solve(columns, parameters, start)


class DaskRunner:
    """Runs batches as `LocalRunner` does. One worker picks the backend and the solver for all."""

    device = None
    batch_overhead = 0.005  # seconds

    def __init__(self, arrangement: Arrangement, parameters: SlimParameters, client: Any) -> None:
        if not isinstance(client, _import_distributed().Client):
            raise InvalidConfig(
                f"client must be a dask.distributed.Client, not {type(client).__name__}. "
                "Make one with Client(address)."
            )
        if client.asynchronous:
            raise InvalidConfig(
                "A fit would block the event loop of an asynchronous client. Make one with "
                "Client(address), and call fit from a thread."
            )
        self.arrangement = arrangement
        self._workers = Workers(client, arrangement, arrangement.nbytes, WorkerData)
        [(plan, self.estimate)] = self._workers.map(_plan_on_worker, lambda job: (parameters,), 1)
        self.plan: Plan = replace(plan, weights_budget=host_budget())
        threads = self._workers.threads
        self.parallelism = len(threads) if plan.backend == "cuda" else sum(threads)

    def run(
        self, batches: list[Indices], parameters: SlimParameters, start: StartRows, to_host: bool
    ) -> Results:
        chosen = replace(parameters, backend=self.plan.backend, solver=self.plan.solver)

        def arguments(job: int) -> tuple[SlimParameters, Indices, Rows | None]:
            return chosen, batches[job], start(batches[job])

        yield from self._workers.map(_solve_on_worker, arguments, len(batches))


def _import_distributed() -> ModuleType:
    try:
        import distributed
    except ImportError:
        raise BackendUnavailable(
            "Dask is not installed. Install this package with its `dask` extra."
        ) from None
    return distributed
