"""Solving batches of columns on a Dask cluster. Dask schedules them, and retries what is lost."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from oxicuda_py.errors import BackendUnavailable, InvalidConfig
from oxicuda_py.host.memory import host_budget
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.engine import Engine
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.solvers.protocol import Solver

CONNECT_SECONDS = 10
WORKER_WAIT_SECONDS = 120
# X is sent again when every worker that held it has died.
MAX_SENDS = 4
# Dask pauses a worker at 80% of its memory limit.
WORKER_MEMORY_SHARE = 0.8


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
    """X on a worker. The engine built on it lives as long as Dask keeps this object there."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        self._engines: dict[tuple[str, str, str], Engine] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedData, (self._arrangement,)

    def __sizeof__(self) -> int:
        return self._arrangement.nbytes

    def engine(self, parameters: SlimParameters) -> Engine:
        """The calling worker's engine, within its own threads and memory."""
        worker = _import_distributed().get_worker()
        key = (worker.address, parameters.backend, parameters.solver)
        with self._lock:
            if key not in self._engines:
                n_threads = parameters.n_threads or worker.state.nthreads
                own = replace(parameters, n_threads=n_threads)
                self._engines[key] = Engine(self._arrangement, own, self._host_limit(worker))
            return self._engines[key]

    def _host_limit(self, worker: Any) -> int | None:
        if not (limit := worker.memory_manager.memory_limit):
            return None
        left = int(WORKER_MEMORY_SHARE * limit) - worker.monitor.get_process_memory()
        return self._arrangement.nbytes + max(left, 0)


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
        self._client, self._arrangement = client, arrangement
        self._n_sends = 0
        self._send()
        chosen = None
        while chosen is None:
            with self._sending_again_if_lost():
                task = client.submit(_plan_on_worker, self._data, parameters, pure=False)
                chosen = task.result()
        plan, self.solver = chosen
        self.plan: Plan = replace(plan, weights_budget=host_budget())
        threads = client.nthreads()
        self.parallelism = len(threads) if plan.backend == "cuda" else sum(threads.values())

    def run(
        self, batches: list[Indices], parameters: SlimParameters, start: Rows | None
    ) -> Results:
        parameters = replace(parameters, backend=self.plan.backend, solver=self.plan.solver)
        waiting = dict(enumerate(batches))
        while waiting:
            tasks = {self._submit(n, waiting[n], parameters, start): n for n in waiting}
            try:
                with self._sending_again_if_lost():
                    for task in _import_distributed().as_completed(tasks):
                        solved = task.result()
                        del waiting[tasks.pop(task)]
                        task.release()
                        yield solved
            finally:
                self._client.cancel(list(tasks))

    def _submit(
        self, number: int, columns: Indices, parameters: SlimParameters, start: Rows | None
    ) -> Any:
        arguments = parameters, columns, self._arrangement.ranked_rows(start, columns)
        # The heaviest batches come first, and should start first.
        return self._client.submit(
            _solve_on_worker, self._data, *arguments, priority=-number, pure=False
        )

    def _send(self) -> None:
        self._n_sends += 1
        try:
            self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise BackendUnavailable(
                f"No worker joined the Dask cluster within {WORKER_WAIT_SECONDS} seconds. "
                "Start one with `dask worker ADDRESS`."
            ) from None
        [self._data] = self._client.scatter(
            [SharedData(self._arrangement)], broadcast=True, hash=False
        )

    @contextmanager
    def _sending_again_if_lost(self) -> Iterator[None]:
        try:
            yield
        except (CancelledError, _import_distributed().KilledWorker) as error:
            if self._n_sends == MAX_SENDS or self._client.status != "running":
                raise BackendUnavailable(
                    f"The Dask cluster keeps losing its workers or its scheduler ({error}). See "
                    "their logs, give the workers more memory, and use a checkpoint to resume."
                ) from error
            self._send()


def _import_distributed() -> ModuleType:
    try:
        import distributed
    except ImportError:
        raise BackendUnavailable(
            "Dask is not installed. Install this package with its `dask` extra."
        ) from None
    return distributed
