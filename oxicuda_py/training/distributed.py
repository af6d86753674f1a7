"""Solving batches of columns on a Dask cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from oxicuda_py.errors import BackendUnavailable, InvalidConfig
from oxicuda_py.host.memory import host_budget, memory_budget
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.crew import Crew
from oxicuda_py.training.engine import Engine
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.solvers.protocol import Solver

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


class SharedData:
    """X on one worker. The engine built on it lives as long as Dask keeps this object there."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedData, (self._arrangement,)  # Dask pickles what it spills to disk

    def engine(self, parameters: SlimParameters) -> Engine:
        """Within the worker's own threads and memory."""
        worker = _import_distributed().get_worker()
        with self._lock:
            if self._engine is None:
                own = replace(parameters, n_threads=parameters.n_threads or worker.state.nthreads)
                self._engine = Engine(self._arrangement, own, self._host_limit(worker))
            return self._engine

    def _host_limit(self, worker: Any) -> int | None:
        """Below where Dask spills, which would drop the engine, or pauses the worker."""
        manager = worker.memory_manager
        if not manager.memory_limit:
            return None
        shares = filter(None, [manager.memory_spill_fraction, manager.memory_pause_fraction])
        left = min(shares, default=1) * manager.memory_limit - worker.monitor.get_process_memory()
        return memory_budget(max(int(left), 0), held=self._arrangement.nbytes)


def _plan_on_worker(data: SharedData, parameters: SlimParameters) -> tuple[Plan, Solver]:
    engine = data.engine(parameters)
    return engine.plan, engine.solver


def _solve_on_worker(
    data: SharedData, parameters: SlimParameters, columns: Indices, start: Rows | None
) -> SolvedColumns:
    return data.engine(parameters).solve(columns, parameters, start)


class Cluster:
    """Runs batches as `Engine` does. One worker picks the backend and the solver for all."""

    def __init__(self, client: Any, arrangement: Arrangement, parameters: SlimParameters) -> None:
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
        self._arrangement = arrangement
        self._crew = Crew(client, arrangement, arrangement.nbytes, SharedData)
        [(plan, self.solver)] = self._crew.map(_plan_on_worker, lambda job: (parameters,), 1)
        self.plan: Plan = replace(plan, weights_budget=host_budget())
        threads = self._crew.threads
        self.parallelism = len(threads) if plan.backend == "cuda" else sum(threads)

    def run(
        self, batches: list[Indices], parameters: SlimParameters, start: Rows | None
    ) -> Results:
        chosen = replace(parameters, backend=self.plan.backend, solver=self.plan.solver)

        def arguments(job: int) -> tuple[SlimParameters, Indices, Rows | None]:
            return chosen, batches[job], self._arrangement.ranked_rows(start, batches[job])

        yield from self._crew.map(_solve_on_worker, arguments, len(batches))


def _import_distributed() -> ModuleType:
    try:
        import distributed
    except ImportError:
        raise BackendUnavailable(
            "Dask is not installed. Install this package with its `dask` extra."
        ) from None
    return distributed
